"""Invalid ephemerides, and radio interference."""

from dataclasses import replace

import pytest

from railsky.geodesy.time_scales import WEEK_S
from railsky.simulation.drive import Drive
from railsky.simulation.runs import write_signal
from railsky.simulation.satellites import write_navigation
from railsky.simulation.scenery import build_scene
from simulated_runs import SPECS, RunCopy, survey_clean_run

_JAMMED_M = (480, 530)


def _get_satellites(evaluated):
    positions = evaluated.survey.positions
    return set(" ".join([*positions.los_satellites, *positions.nlos_satellites]).split())


def _read_records(path):
    header, body = path.read_text().split("END OF HEADER\n")
    lines = body.splitlines(keepends=True)
    return header + "END OF HEADER\n", [lines[first : first + 8] for first in range(0, len(lines), 8)]


def _set_field(record, line, field, value):
    start = 4 + 19 * field
    record[line] = f"{record[line][:start]}{value:19.12E}{record[line][start + 19 :]}"


def test_invalid_ephemerides_are_excluded_and_reported(tmp_path):
    run, clean = RunCopy("masks", tmp_path, alignment=False), survey_clean_run("masks")
    stale, unhealthy, implausible = sorted(name for name in _get_satellites(clean) if name[0] == "G")[:3]
    days_ago_s = Drive(SPECS["masks"].journey, 0).start_gps_s - 3 * 86_400
    write_navigation(tmp_path / "old.rnx", days_ago_s, days_ago_s)
    header, records = _read_records(run.directory / "orbits.rnx")
    for record in records:
        if record[0].startswith(unhealthy):
            _set_field(record, 6, 1, 63)
        if record[0].startswith(implausible):
            _set_field(record, 2, 3, 3000)  # sqrt(A)
    records = [record for record in records if not record[0].startswith(stale)]
    records += [record for record in _read_records(tmp_path / "old.rnx")[1] if record[0].startswith(stale)]
    (run.directory / "orbits.rnx").write_text(header + "".join(line for record in records for line in record))

    survey = run.survey()
    assert _get_satellites(survey) == _get_satellites(clean) - {stale, unhealthy, implausible}
    for name in (stale, unhealthy, implausible):
        assert name in survey.get_messages()
    assert survey.find_changed_ratings_m(clean) == []


def test_orbits_of_another_date_are_rejected(tmp_path):
    run, week_ago_s = RunCopy("masks", tmp_path, alignment=False), Drive(SPECS["masks"].journey, 0).start_gps_s - WEEK_S
    write_navigation(run.directory / "orbits.rnx", week_ago_s, week_ago_s)
    message = run.get_rejection()
    assert "orbits.rnx" in message
    assert "2024-06-18" in message


@pytest.mark.parametrize("jammed_m", [None, _JAMMED_M], ids=["clean", "jammed"])
def test_observations_lower_rating_only_under_interference(jammed_m, tmp_path):
    run, clean = RunCopy("masks", tmp_path, alignment=False), survey_clean_run("masks")
    spec = replace(SPECS["masks"], jammed_m=jammed_m)
    drive = Drive(spec.journey, spec.rig.height_m)
    write_signal(run.directory / "signal.rnx", spec, build_scene(spec.scenery, drive.line, spec.seed), drive)
    run.tables["observations"] = {"files": ["signal.rnx"]}
    survey = run.survey()
    assert survey.find_changed_ratings_m(clean, [jammed_m] if jammed_m else []) == []
    if jammed_m:
        assert clean.get_ratings(*jammed_m) == {"suitable"}
        assert "suitable" not in survey.get_ratings(*jammed_m)
        assert "interference" in survey.get_reasons(*jammed_m)
