import numpy as np

from railsky.alignment.time_sync.signal_fit import SignalSource, SkySignal, bound_clock_by_signal, combine_clock_bounds

TIME_S = np.arange(0, 360, 0.1)


def compute_sky_fraction(time_s, bridges_s):
    return 1.0 - (np.abs(time_s[:, None] - bridges_s) < 1).any(axis=1)


def bound_by_fixes(sky_fraction, has_fix):
    return bound_clock_by_signal(TIME_S, sky_fraction, SkySignal(SignalSource.FIX, TIME_S, has_fix, 0 * TIME_S + 1))


def test_frame_loss_after_the_sampled_windows_widens_the_bounds_of_the_file():
    bridges_s, visual_s = np.array([20, 47, 95, 140, 158, 215, 270, 289, 331]), np.outer((-0.1, 0.1), 1 + 0 * TIME_S)
    has_fix = compute_sky_fraction(TIME_S, bridges_s)
    error_s, is_contradicted = combine_clock_bounds(visual_s, [bound_by_fixes(has_fix, has_fix)])
    assert np.array_equal(error_s, visual_s)
    assert not is_contradicted
    after_loss = compute_sky_fraction(TIME_S + 4 * (TIME_S > 240), bridges_s)
    error_s, is_contradicted = combine_clock_bounds(visual_s, [bound_by_fixes(after_loss, has_fix)])
    assert is_contradicted
    assert (error_s[0] <= 0).all()
    assert (error_s[1] >= 4).all()


def test_outages_unrelated_to_blockages_are_no_evidence():
    rng = np.random.default_rng(0)
    for _ in range(10):
        sky_fraction, has_fix = (compute_sky_fraction(TIME_S, rng.uniform(0, 360, 15)) for _ in range(2))
        assert np.isinf(bound_by_fixes(sky_fraction, has_fix)).all()
