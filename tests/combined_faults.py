"""Seeded combinations of alignment faults on simulated runs."""

from dataclasses import dataclass

import numpy as np

import railsky
from railsky.simulation.drive import LOG_MARGIN_S
from simulated_runs import SPECS, EvaluatedSurvey, RunCopy, run_survey

LOG_RATE_HZ = 50
# Per run: log rates in Hz, and the range of clock errors in seconds that is near its detection limit.
RUNS = {
    "bridges": ((5, 2), (1.0, 2.5)),
    "masks": ((10, 5), (0.2, 0.4)),
    "one-sided": ((10, 5), (0.1, 0.3)),
    "line": ((5, 2), (0.1, 0.3)),
}
RUN_ORDER = ("bridges", "masks", "bridges", "line", "bridges", "one-sided", "bridges", "masks", "bridges", "bridges")
LENSES = (("equidistant", 190), ("equisolid", 190), ("equidistant", 170))


@dataclass(frozen=True)
class FaultCase:
    run_name: str
    log_rate_hz: int
    dropped_columns: tuple[str, ...]
    log_span_s: tuple[float, float]
    start_error_s: float
    mount_error_deg: tuple[float, ...]  # yaw, pitch and roll
    mirrored: bool
    lens: tuple[str, int] | None


def draw_fault_case(seed):
    """Return the case of `seed`. Its errors are meant to displace ratings, yet to be too small for a rejection."""
    rng, run_name = np.random.default_rng(seed), RUN_ORDER[seed % len(RUN_ORDER)]
    spec, (rates_hz, error_range_s) = SPECS[run_name], RUNS[run_name]
    duration_s = spec.journey.speeds[-1][0]
    # A receiver can time a run only if the log spans three bridges.
    length_s = duration_s if spec.observations else min(rng.uniform(20, 32), duration_s)
    from_s = rng.uniform(0, duration_s - length_s)
    is_straight = not any(curvature for _, curvature in spec.journey.curves)
    return FaultCase(
        run_name,
        log_rate_hz=int(rng.choice(rates_hz)),
        dropped_columns=[("roll", "pitch"), ("heading",), (), (), (), ()][rng.integers(6)],
        log_span_s=(from_s - 4, from_s + length_s + 4),
        start_error_s=float(rng.choice([-1, 1]) * rng.uniform(*error_range_s)),
        mount_error_deg=tuple(map(float, rng.choice([-3, 3, 0, 0, 0, 0], 3))),
        mirrored=is_straight and rng.random() < 0.15,
        lens=LENSES[rng.integers(len(LENSES))] if spec.rig.content == "camera" else None,
    )


def survey_fault_case(case, directory):
    """Return the surveys of `case` with its alignment bounds and without them, or None if the run is rejected."""
    run = RunCopy(case.run_name, directory)
    if "observations" not in run.tables:
        del run.tables["orbits"]
    elapsed_s = run.pose.gps_seconds - run.pose.gps_seconds[0] - LOG_MARGIN_S
    log = run.pose[elapsed_s.between(*case.log_span_s)].drop(columns=list(case.dropped_columns))
    run.pose = log.iloc[:: LOG_RATE_HZ // case.log_rate_hz]
    run.shift_start(case.start_error_s)
    camera = run.tables["camera"]
    for key, error_deg in zip(("yaw_deg", "pitch_deg", "roll_deg"), case.mount_error_deg, strict=True):
        camera["mount"][key] += error_deg
    camera["mount"]["mirrored"] = case.mirrored
    if case.lens:
        del camera["calibration"]
        camera["projection"], camera["field_of_view_deg"] = case.lens
    try:
        bounded = EvaluatedSurvey(run_survey(run.save(), run.output_directory), run.directory)
    except railsky.InputError:
        return None
    run.tables["checks"]["alignment"] = False
    run.tables.pop("observations", None)
    return bounded, EvaluatedSurvey(run_survey(run.save(), run.output_directory), run.directory)
