import numpy as np
import pytest

from railsky.geodesy.directions import convert_enu_to_angles
from railsky.geodesy.time_scales import convert_calendar_to_gps_s
from railsky.geodesy.wgs84 import compute_look_directions_enu
from railsky.gnss.observations import Observations
from railsky.readers.gnss.observation_files import read_observations
from railsky.readers.gnss.orbit_files import read_orbits
from railsky.receiver.cn0.assessment import assess_signal

pytestmark = pytest.mark.filterwarnings("error")

START_S = 1.4e9
NAMES = (*(f"E{prn:02}" for prn in range(1, 7)), *(f"G{prn:02}" for prn in range(1, 8)))
ELEVATIONS_DEG = np.array([12, 25, 33, 48, 62, 80, 14, 20, 31, 40, 55, 68, 85.0])
COLUMNS = np.arange(len(NAMES))
TIME_S = np.arange(0, 300, 0.05)


def is_between(time_s, start_s, end_s):
    return (time_s >= start_s) & (time_s <= end_s)


class SyntheticRun:
    """Five minutes under open sky, with an antenna whose pattern is not the assessment's own formula."""

    def __init__(self, rate_hz=1):
        rng = np.random.default_rng(3)
        self.epochs = np.arange(-5, 305, 1 / rate_hz)
        pattern = np.interp(ELEVATIONS_DEG, [10, 30, 60, 90], [36, 44, 48, 49]) + rng.normal(0, 1.5, len(NAMES))
        self.cn0 = np.round(pattern + rng.normal(0, 1, (len(self.epochs), len(NAMES))))
        self.los, self.valid = np.ones((len(TIME_S), len(NAMES)), bool), np.ones(len(TIME_S), bool)
        self.logged, self.spans = np.ones(len(self.epochs), bool), ()

    def attenuate(self, start_s, end_s, by_db, columns=slice(None)):
        self.cn0[np.ix_(is_between(self.epochs, start_s, end_s), COLUMNS[columns])] -= by_db
        return self

    def block(self, start_s, end_s, columns=slice(None), by_db=99):
        self.los[np.ix_(is_between(TIME_S, start_s, end_s), COLUMNS[columns])] = False
        return self.attenuate(start_s, end_s, by_db, columns)

    def assess(self, rows=slice(None)):
        cn0 = np.where(self.cn0 >= 20, self.cn0, np.nan)[self.logged]
        observations = Observations(START_S + self.epochs[self.logged], NAMES, cn0, (), self.spans)
        elevation_deg = np.tile(ELEVATIONS_DEG, (len(TIME_S), 1))
        result = assess_signal(
            observations, START_S + TIME_S[rows], NAMES, elevation_deg[rows], self.los[rows], self.valid[rows]
        )
        self.columns, self.agreement = result.columns, result.agreement
        return result.columns["signal_rating"].astype(str)


@pytest.mark.parametrize("rate_hz", [0.2, 1, 10])
def test_a_clean_run_is_unchanged(rate_hz):
    run = SyntheticRun(rate_hz)
    assert set(run.assess()) == {"None"}
    assert set(run.columns["n_tracked"]) == {13}
    assert abs(np.median(run.columns["cn0_deficit_db"])) < 1
    assert run.agreement["agreement"] > 0.99
    assert run.agreement["assessed_share"] == 1


@pytest.mark.parametrize("span_s", [(100, 104), (100, 160), (15, 305), (-5, 285)])
@pytest.mark.parametrize(("by_db", "ratings"), [(7, {"marginal"}), (15, {"unsuitable"}), (99, {"unsuitable"})])
def test_jamming_lowers_only_its_own_interval(span_s, by_db, ratings):
    rating = SyntheticRun().attenuate(*span_s, by_db).assess()
    assert set(rating[is_between(TIME_S, span_s[0] - 0.9, span_s[1] + 0.9)]) == ratings
    assert set(rating[~is_between(TIME_S, span_s[0] - 1.1, span_s[1] + 1.1)]) == {"None"}


@pytest.mark.parametrize("by_db", [16, 99])
def test_jamming_of_the_whole_run_is_detected(by_db):
    assert "None" not in SyntheticRun().attenuate(-5, 305, by_db).assess()


def test_jamming_of_one_constellation_for_most_of_the_run():
    rating = SyntheticRun().attenuate(30, 305, 14, slice(0, 6)).assess()
    assert "None" not in rating[TIME_S >= 30]
    assert set(rating[TIME_S < 28]) == {"None"}


def test_short_blockages_do_not_mask_jamming():
    run = SyntheticRun().attenuate(100, 160, 15).block(130, 130.5)
    run.los[:, 5] = run.los[::17] = False
    assert set(run.assess()[is_between(TIME_S, 100, 160) & run.los.any(axis=1)]) == {"unsuitable"}


@pytest.mark.parametrize("is_valid", [True, False])
@pytest.mark.parametrize("logs_nothing", [True, False])
def test_reacquisition_after_a_tunnel_is_not_interference(is_valid, logs_nothing):
    run = SyntheticRun().block(100, 130).attenuate(130, 142, 99).attenuate(143, 144, 9)
    run.valid[is_between(TIME_S, 100, 130)] = is_valid
    run.logged[is_between(run.epochs, 100, 142)] = not logs_nothing
    assert set(run.assess()) == {"None"}


@pytest.mark.parametrize(("end_s", "by_db"), [(200, 99), (140, 12), (305, 99)])
def test_jamming_at_a_tunnel_portal_is_not_reacquisition(end_s, by_db):
    assert (
        "None"
        not in SyntheticRun().block(100, 130).attenuate(130, end_s, by_db).assess()[is_between(TIME_S, 130.1, end_s)]
    )


def test_outage_that_began_before_a_bridge_is_not_reacquisition():
    assert set(SyntheticRun().attenuate(100, 114, 99).block(110, 111).assess()[is_between(TIME_S, 111.1, 114)]) == {
        "unsuitable"
    }


def test_missing_epochs_under_open_sky_are_unknown():
    run = SyntheticRun()
    run.logged[is_between(run.epochs, 100, 160) | (run.epochs == 200)] = False
    rating = run.assess()
    assert set(rating[is_between(TIME_S, 100, 160)]) == {"unknown"}
    assert set(rating[~is_between(TIME_S, 98, 162)]) == {"None"}


def test_times_without_observations_are_not_assessed():
    run = SyntheticRun()
    run.logged, run.spans = (
        is_between(run.epochs, 50, 100) | is_between(run.epochs, 200, 250),
        START_S + np.array([[50, 100], [200, 250]]),
    )
    run.spans = tuple(map(tuple, run.spans))
    assert set(run.assess()) == {"None"}
    assert np.isnan(run.columns["n_tracked"][(TIME_S < 48) | is_between(TIME_S, 102, 198) | (TIME_S > 252)]).all()
    assert run.agreement["assessed_share"] == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize("columns", [slice(0, 6), [0, 1, 6, 7, 9]])
def test_satellites_that_are_never_tracked_are_not_lost(columns):
    run = SyntheticRun().attenuate(-5, 305, 99, columns)
    assert set(run.assess()) == {"None"}
    assert run.agreement["clear_lost"] == 0


def test_reflections_and_weak_satellites_are_counted():
    run = (
        SyntheticRun()
        .block(50, 80, [0, 1], by_db=10)
        .block(50, 80, [2])
        .attenuate(150, 180, 18, [4, 9])
        .attenuate(220, 240, 18, [3, 4, 5, 9, 10])
    )
    rating = run.assess()
    assert set(run.columns["n_reflected"][is_between(TIME_S, 53, 78)]) == {2}
    assert set(run.columns["n_weak"][is_between(TIME_S, 151, 179)]) == {2}
    assert run.agreement["blocked_tracked"] == pytest.approx(2 / 3)
    assert set(rating[TIME_S < 218]) == {"None"}
    assert set(rating[is_between(TIME_S, 220, 240)]) == {"marginal"}


def test_standstill_and_very_short_runs_are_assessed():
    moving = ~is_between(TIME_S, 100, 200)
    assert set(SyntheticRun().attenuate(150, 220, 99).assess(moving)[is_between(TIME_S[moving], 200, 220)]) == {
        "unsuitable"
    }
    assert SyntheticRun().assess(slice(0, 1)).tolist() == ["None"]
    assert SyntheticRun().assess(slice(0, 0)).size == 0


def test_real_receiver_under_open_sky_is_lowered_only_when_attenuated(shared):
    directory = shared / "data/nmea/2008-05-26"
    time_s = convert_calendar_to_gps_s("2008-05-26T05:59:12", "utc") + np.arange(0, 235, 0.2)
    orbits = read_orbits([directory / "ubx_20080526.nav"], time_s[0], time_s[-1])
    observations = read_observations([directory / "ubx_20080526.nmea"], time_s[0], time_s[-1])
    _, elevation_deg = convert_enu_to_angles(
        compute_look_directions_enu(orbits.compute_positions_ecef_m(time_s), 35.87, 138.39)
    )
    sky = (orbits.satellites, elevation_deg, elevation_deg > 0, np.ones(len(time_s), bool))
    assert assess_signal(observations, time_s, *sky).agreement["lowered_share"] == 0
    observations.cn0_dbhz[is_between(observations.time_gps_s, time_s[100], time_s[1000])] -= 7
    assert None not in assess_signal(observations, time_s, *sky).columns["signal_rating"][105:995]
