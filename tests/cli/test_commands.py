"""The command line, from arguments to exit status."""

import subprocess
import sys

import pandas as pd
import pytest

from railsky.cli.commands import main
from railsky.masking.imagery.extraction import ImageryChunk
from survey_checks import replace_in


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """A function that runs `railsky` with its arguments, and returns the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["railsky", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command


def test_survey_prints_lengths_and_output_paths(run_cli, mask_video_run, reference_survey, tmp_path):
    status, out, _ = run_cli("survey", mask_video_run, "--workers", 0)
    suitable = reference_survey.segments.query("rating == 'suitable'")
    assert status == 0
    assert (
        f"{(suitable['to_m'] - suitable['from_m']).sum() / 1000:.2f} km" in out.split("  suitable")[1].splitlines()[0]
    )
    assert "Simulated" in out
    assert "These checks were skipped: alignment" in out
    assert out.splitlines()[-3].endswith(str(tmp_path / "outputs/line/survey.gpkg"))


@pytest.mark.parametrize(
    ("corrupt_run", "expected_text"),
    [
        (lambda directory: (directory / "pose.csv").unlink(), "pose.csv"),
        (lambda directory: next(directory.glob("*.mp4")).write_bytes(b"not a video"), ".mp4"),
        (
            lambda directory: replace_in(directory / "run.toml", "field_of_view_deg", "field_of_veiw_deg"),
            "field_of_view_deg",
        ),
        (lambda directory: replace_in(directory / "run.toml", 'time_scale = "utc"', ""), "time_scale"),
        (lambda directory: replace_in(directory / "run.toml", "T09:30", "T11:30"), "+02:00"),
    ],
)
def test_invalid_input_exits_with_2_and_keeps_the_outputs(run_cli, run_copy, survey_copy, corrupt_run, expected_text):
    def read_outputs():
        return {path: path.read_bytes() for path in survey_copy.rglob("*") if path.is_file()}

    before = read_outputs()
    corrupt_run(run_copy)
    status, _, err = run_cli("survey", run_copy, "--out", survey_copy, "--workers", 0)
    assert (status, read_outputs()) == (2, before)
    assert str(run_copy) in err
    assert expected_text in err


def test_failed_chunks_are_listed_and_exit_with_1(run_cli, mask_video_run, monkeypatch):
    monkeypatch.setattr(ImageryChunk, "compute_masks", lambda *_: 1 / 0)
    status, out, _ = run_cli("survey", mask_video_run, "--workers", 0)
    assert status == 1
    assert "could not be processed: ZeroDivisionError" in out


def test_check_lists_every_problem_at_once(run_cli, run_copy, tmp_path):
    assert run_cli("check", run_copy)[0] == 0
    assert (tmp_path / "outputs/line/check.png").stat().st_size > 10_000
    (run_copy / "pose.csv").write_text("a,b\n1,2\n")
    next(run_copy.glob("*.mp4")).write_bytes(b"")
    status, _, err = run_cli("check", run_copy)
    assert status == 2
    assert "pose.csv" in err
    assert ".mp4" in err


def test_check_of_several_runs_continues_after_a_rejected_one(run_cli, mask_video_run, run_copy, tmp_path):
    status, out, err = run_cli("check", tmp_path / "missing", mask_video_run, run_copy, "--out", "checks")
    assert status == 2
    assert "missing" in err
    assert out.count("The run can be surveyed.") == 2
    assert f"2 of 3 runs can be surveyed. Rejected: {tmp_path / 'missing'}" in out
    assert sorted(path.parent.name for path in tmp_path.glob("checks/*/check.png")) == ["line", "line-2"]


def test_inspect_takes_a_kilometre_and_keeps_the_report(run_cli, mask_video_run, tmp_path):
    run_cli("survey", mask_video_run, "--workers", 0, "--track", mask_video_run / "track.geojson", "--out", "out")
    status, out, _ = run_cli("inspect", "out", "--km", "0+185")
    assert status == 0
    assert "The segment km 0.180–0.190 is unsuitable" in out
    report = (tmp_path / "out/report.html").read_bytes()
    for options in (("--at", 5, "--out", "out/report.html"), ("--at", 5, "--km", 0.1), ()):
        assert run_cli("inspect", "out", *options)[0] == 2
    assert (tmp_path / "out/report.html").read_bytes() == report


def test_planning_commands_work_on_a_finished_survey(run_cli, survey_copy, reference_survey, tmp_path):
    tunnel = reference_survey.positions.geometry[(reference_survey.positions["distance_m"] - 185).abs().idxmin()]
    (tmp_path / "plan.csv").write_text(f"name,latitude,longitude\n=B1,{tunnel.y},{tunnel.x}\n")
    assert run_cli("balises", survey_copy, "--proposed", "plan.csv")[0] == 0
    verdicts = pd.read_csv(survey_copy / "plan-verdicts.csv")
    assert (verdicts["verdict"].item(), verdicts["name"].item()[0] == "=") == ("not acceptable", False)

    status, out, _ = run_cli("inspect", survey_copy, "--at", 20)
    nearest = reference_survey.positions.loc[(reference_survey.positions["distance_m"] - 20).abs().idxmin()]
    assert status == 0
    assert all(satellite in out for satellite in nearest["los_satellites"].split())

    assert run_cli("export", survey_copy, "--format", "csv")[0] == 0
    assert len(pd.read_csv(survey_copy / "export/segments.csv")) == len(reference_survey.segments)

    status, out, _ = run_cli("compare", reference_survey.directory, survey_copy)
    assert (status, out.split("  worse")[1].split()[0]) == (0, "0.00")
    assert run_cli("rate", tmp_path / "nowhere")[0] == 2


def test_invalid_run_file_is_rejected_before_numpy_is_imported(tmp_path):
    (tmp_path / "run.toml").write_text("speed = 3")
    command = [sys.executable, "-X", "importtime", "-m", "railsky", "survey", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "numpy" not in result.stderr
    assert "Traceback" not in result.stderr


def test_conflicting_execution_options_are_named(run_cli, mask_video_run):
    status, _, err = run_cli("survey", mask_video_run, "--workers", 2, "--cluster", "slurm")
    assert status == 2
    assert "mutually exclusive; got workers=2, cluster=slurm" in err
