"""Evaluates the fitted clock of one video file against the stated one, and bounds its error."""

from dataclasses import replace

import numpy as np

from railsky.alignment.bounds import MAX_PLAUSIBLE_DRIFT, MAX_VERIFIED_CLOCK_ERROR_S, ClockBounds
from railsky.alignment.time_sync.clock_fit import ClockFit, ClockJump, ClockModel
from railsky.core.diagnostics import Finding
from railsky.core.errors import InputError
from railsky.geodesy.time_scales import convert_gps_s_to_calendar
from railsky.readers.video.index import VideoIndex

OFFSET, DRIFT = "clock offset", "clock drift"
_REJECTION_SIGMAS = 4.5
_BOUND_SIGMAS = 3.0
_BOUND_KNOT_COUNT = 17
_MIN_FRAME_RATE_ERROR = 0.01  # apart from 29.97 against 30, standard frame rates differ by 4 % or more
_HOW_TO_VERIFY = (
    "Track is unknown unless it is suitable under every offset that is not excluded. Curves or two stops in the "
    "file, roll and pitch logged at 10 Hz, or [observations] under three bridges would verify the clock. If the "
    "camera is triggered by the pose system's clock, set alignment = false in [checks]."
)
_NTSC_RATES = (1.001, 1 / 1.001)  # 30 against 29.97 frames per second, in both directions
_GPS_MINUS_UTC_S = 18


def evaluate_clock(video: VideoIndex, clock: ClockFit | None, speed_m_s: float) -> list[Finding]:
    """Return the findings on offset and drift. `speed_m_s` converts an error to metres for the message.

    Raises:
        InputError: The evidence excludes the stated clock. The message gives the values that fit.
    """
    name, accuracy_s = video.config.file.name, video.config.sync_accuracy_s
    if clock is None:
        cause = f"Nothing in {name} can be timed against the turns, roll and stops of the pose log."
        return [Finding(OFFSET, "no evidence", f"{cause} {_HOW_TO_VERIFY}")]
    ends_gps_s = video.time_gps_s[[0, -1]]
    if clock.jump and abs(clock.jump.after_s - clock.jump.before_s) > accuracy_s + 2 * clock.systematic_error_s:
        raise _build_jump_error(video, clock.jump)
    model = clock.best_model
    error_s, sigma_s = np.abs(model.compute_error_s(ends_gps_s)), model.compute_sigma_s(ends_gps_s)
    systematic_error_s = clock.systematic_error_s * (2 if model.drift else 1)  # extrapolation doubles it
    if np.any(error_s > accuracy_s + np.hypot(systematic_error_s, _REJECTION_SIGMAS * sigma_s)):
        raise _build_clock_error(video, clock, speed_m_s)
    if (second_peak_s := max(map(abs, clock.other_peaks_s), default=0)) > accuracy_s + MAX_VERIFIED_CLOCK_ERROR_S:
        cause = f"The motion in {name} repeats: it fits the stated time, but also one {second_peak_s:.1f} s away."
        return [Finding(OFFSET, "no evidence", f"{cause} {_HOW_TO_VERIFY}")]
    if np.any(error_s > accuracy_s + np.hypot(systematic_error_s, _BOUND_SIGMAS * sigma_s)):
        worst_s = float(max(model.compute_error_s(ends_gps_s), key=abs))
        cause = f"The pictures of {name} hint, but do not prove, that they were taken {_format_offset(worst_s)}."
        return [Finding(OFFSET, "no evidence", f"{cause} {_HOW_TO_VERIFY}")]
    findings = []
    for check, fitted in ((OFFSET, clock.offset_only), (DRIFT, clock.with_drift)):
        bound_s = _compute_bound_s(fitted, video, clock.systematic_error_s) if fitted else np.inf
        if bound_s <= accuracy_s + MAX_VERIFIED_CLOCK_ERROR_S:
            scope = "" if check == OFFSET else " at both ends of the file"
            message = f"The pictures of {name} keep time with the pose log to within {bound_s:.2f} s{scope}."
            findings.append(Finding(check, "passed", message))
        elif check == OFFSET:
            message = f"The pictures of {name} show only that its clock is right to {bound_s:.1f} s. {_HOW_TO_VERIFY}"
            return [Finding(check, "no evidence", message)]
        else:
            findings.append(Finding(check, "no evidence", f"Too little of {name} can be timed to show a drift."))
    return findings


def compute_clock_bounds(video: VideoIndex, clock: ClockFit | None) -> ClockBounds:
    """Return the interval that holds every clock error not excluded by `clock`, and always ±sync_accuracy_s."""
    if clock is None:
        return ClockBounds.from_accuracy(np.inf)
    time_gps_s, offset_only = (
        np.linspace(video.time_gps_s[0], video.time_gps_s[-1], _BOUND_KNOT_COUNT),
        clock.offset_only,
    )
    with_drift = clock.with_drift or replace(offset_only, drift_sigma=MAX_PLAUSIBLE_DRIFT / _BOUND_SIGMAS)
    if abs(with_drift.drift) + _BOUND_SIGMAS * with_drift.drift_sigma < _MIN_FRAME_RATE_ERROR:
        # A wrong nominal frame rate is excluded, which leaves the estimate and the drift of a working clock.
        with_drift = replace(with_drift, drift_sigma=min(with_drift.drift_sigma, MAX_PLAUSIBLE_DRIFT / _BOUND_SIGMAS))
    models = [offset_only, with_drift, *(replace(with_drift, offset_s=peak_s) for peak_s in clock.other_peaks_s)]
    if clock.jump:
        models += [replace(offset_only, offset_s=offset_s) for offset_s in (clock.jump.before_s, clock.jump.after_s)]
    error_s = np.array([model.compute_error_s(time_gps_s) for model in models])
    margin_s = np.hypot(clock.systematic_error_s, [_BOUND_SIGMAS * m.compute_sigma_s(time_gps_s) for m in models])
    accuracy_s = video.config.sync_accuracy_s
    # Rounded outwards, so that the last digits of a fit do not change the stored run.
    min_error_s = np.minimum(np.floor(100 * (error_s - margin_s).min(axis=0)) / 100, -accuracy_s)
    max_error_s = np.maximum(np.ceil(100 * (error_s + margin_s).max(axis=0)) / 100, accuracy_s)
    return ClockBounds(*(tuple(values.tolist()) for values in (time_gps_s, min_error_s, max_error_s)))


def _compute_bound_s(model: ClockModel, video: VideoIndex, systematic_error_s: float) -> float:
    ends_gps_s = video.time_gps_s[[0, -1]]
    margin_s = np.hypot(systematic_error_s, _BOUND_SIGMAS * model.compute_sigma_s(ends_gps_s))
    return float(np.ceil(100 * np.max(np.abs(model.compute_error_s(ends_gps_s)) + margin_s)) / 100)


def _build_clock_error(video: VideoIndex, clock: ClockFit, speed_m_s: float) -> InputError:
    config, (first_gps_s, last_gps_s) = video.config, video.time_gps_s[[0, -1]]
    stated_rate = 1 + config.clock_drift_ppm / 1e6
    model = _snap_to_standard_rate(clock.best_model, stated_rate)
    first_s, last_s = model.compute_error_s([first_gps_s, last_gps_s])
    uncertainty_s = np.hypot(clock.systematic_error_s, 2 * model.compute_sigma_s([first_gps_s, last_gps_s]).max())
    start = np.datetime_as_string(convert_gps_s_to_calendar(first_gps_s + first_s, config.time_scale), "ms")
    cause = f"according to the image motion, the first frame was taken {_format_offset(first_s)}"
    settings, hints = [f'start = "{start}"'], []
    if model.drift:
        cause += f" and the last {_format_offset(last_s)}"
        rate = stated_rate * (1 + model.drift)
        settings.append(f"clock_drift_ppm = {round((rate - 1) * 1e6)}")
        if np.isclose(rate, _NTSC_RATES, rtol=1e-9).any():
            hints.append("That drift is the difference between 29.97 and 30 frames per second.")
    cause += (
        f" (±{uncertainty_s:.2f} s), but sync_accuracy_s is {config.sync_accuracy_s:g}. That would move ratings by up "
        f"to {max(abs(first_s), abs(last_s)) * speed_m_s:,.0f} m."
    )
    if abs(abs(first_s) - _GPS_MINUS_UTC_S) < 0.5:
        hints.append("GPS time is 18 s ahead of UTC: if time_scale is wrong in [[video]] or [pose], fix that instead.")
    elif abs(first_s) > 900 and abs((first_s + 30) % 1800 - 30) < 30:
        hints.append("The camera or the pose log seems to have kept local time.")
    if clock.second_peak_s is not None:
        hints.append(f"The motion repeats, so {_format_offset(clock.second_peak_s)} fits too.")
    if config.start and config.time_scale == "utc" and abs(first_s) > 900:
        hints.append("The time above is UTC.")
    return InputError(config.file, cause, "\n".join(["In its [[video]] table, set", *settings, *hints]))


def _snap_to_standard_rate(model: ClockModel, stated_rate: float) -> ClockModel:
    """Snap the estimated drift to zero or to the 29.97/30 ratio, if one lies within its uncertainty."""
    drift = min((rate / stated_rate - 1 for rate in (1, *_NTSC_RATES)), key=lambda d: abs(d - model.drift))
    return replace(model, drift=drift) if abs(drift - model.drift) < _BOUND_SIGMAS * model.drift_sigma else model


def _build_jump_error(video: VideoIndex, jump: ClockJump) -> InputError:
    return InputError(
        video.config.file,
        f"its timestamps jump about {jump.time_gps_s - video.time_gps_s[0]:.0f} s into the file: the frames before "
        f"were taken {_format_offset(jump.before_s)}, and later ones {_format_offset(jump.after_s)}.",
        "Frames were probably lost or repeated with no gap in the timestamps. Use the camera's original file, give "
        "frame_times, or cut the video there and give each part its own [[video]] table.",
    )


def _format_offset(error_s: float) -> str:
    if abs(error_s) < 0.005:
        return "when stated"
    return f"{abs(error_s):,.2f} s {'later' if error_s > 0 else 'earlier'} than stated"
