import pickle
import subprocess
import sys
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railsky.config.run_file import RunFile, read_run_file
from railsky.core.errors import InputError

START = 'start = "2020-06-25T10:15:00.250"'
CLEAN = f"""[[video]]
file = "sky.mp4"
{START}
time_scale = "utc"
sync_accuracy_s = 0.01

[camera]
calibration = "lens/calib.txt"
field_of_view_deg = 180
mount = {{ yaw_deg = 30.0, pitch_deg = 2.0, roll_deg = -1.5 }}

[pose]
file = "pose.csv"
time_scale = "gps"
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs").resolve() / "line 36"
    (directory / "lens").mkdir(parents=True)
    for name in ("sky.mp4", "lens/calib.txt", "pose.csv"):
        (directory / name).touch()
    return directory


def read_text_as_run(directory, text):
    (directory / "run.toml").write_bytes(text.encode())
    return read_run_file(directory)


def get_error_messages(directory, text):
    with pytest.raises(InputError) as caught:
        read_text_as_run(directory, text)
    errors = getattr(caught.value, "errors", [caught.value])
    assert {error.source for error in errors} == {directory / "run.toml"}
    return [f"{error.cause} {error.fix}" for error in errors]


def test_run_is_read_with_absolute_paths(directory):
    run = pickle.loads(pickle.dumps(read_text_as_run(directory, CLEAN)))
    assert (run.name, run.path) == ("line 36", directory / "run.toml")
    assert run.camera.calibration == directory / "lens" / "calib.txt"
    assert run.video[0].start == datetime(2020, 6, 25, 10, 15, 0, 250_000)
    assert run.checks.alignment
    assert read_run_file(directory / "run.toml") == run


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("[[video]]", "\ufeff[[video]]"),
        ('"utc"', '"UTC"'),
        ("0.01", '"0.01"'),
        ('"lens/calib.txt"', r"'lens\calib.txt'"),
        (START, "start = 2020-06-25T10:15:00.250"),
        (START, "start = 2020-06-25 12:15:00.250+02:00"),
        (START, 'start = "2020/06/25 10:15:00,25 UTC"'),
        (START + '\ntime_scale = "utc"', 'start = "2020-06-25T10:15:00.25Z"'),
    ],
)
def test_equivalent_spellings_give_equal_runs(directory, old, new):
    assert (
        read_text_as_run(directory, CLEAN.replace(old, new)).model_dump()
        == read_text_as_run(directory, CLEAN).model_dump()
    )


@pytest.mark.parametrize(
    ("old", "new", "fragments"),
    [
        ('time_scale = "utc"', "", ["video[1].time_scale is missing", "18 s"]),
        ("0.01", "0.01\nsync_acuracy = 1", ["video[1].sync_acuracy is not a known key", "sync_accuracy_s"]),
        ("[pose]", "[pose]\nalignment = false", ["pose.alignment is not a known key", "time_scale"]),
        ("[[video]]", "[video]", ["video = ", "list of tables is [[name]]"]),
        ("[camera]", "[[camera]]", ["camera = ", "A table is [name]"]),
        ('"sky.mp4"', '"Sky.MP4"', ["does not exist", 'Did you mean "sky.mp4"?']),
        ('"pose.csv"', '"lens"', ["is not a file"]),
        ('"lens/calib.txt"', r'"lens\calib.txt"', ["line 8", "forward slashes"]),
        ('"lens/calib.txt"', r'"lens\new.txt"', ["camera.calibration", "forward slashes"]),
        ('"lens/calib.txt"', r"'D:\calib.txt'", ["Windows path"]),
        ('"utc"', "“utc”", ["line 4", "“utc”", "straight quotes"]),
        ('"utc"', "utc", ["line 4", "time_scale = utc", "quotes"]),
        ('"utc"', '"local"', ["video[1].time_scale = 'local'", "'utc' or 'gps'"]),
        ("0.01", "0,01", ["line 5", "0,01", "numbers like 0.5"]),
        ("0.01", "true", ["not a number"]),
        ("0.01", "nan", ["sync_accuracy_s = nan", "finite number"]),
        ("180", "3.14", ["field_of_view_deg = 3.14", "greater than or equal to 20"]),
        (START, "", ["start is missing"]),
        (START, 'start = "06/05/2020 10:15:00"', ["year first"]),
        (START, "start = 2020-06-25", ["year first"]),
        (START, "start = 1593080100", ["year first"]),
        ('.250"\ntime_scale = "utc"', '.250Z"\ntime_scale = "gps"', ["time zone", "18 s"]),
        ('"gps"', '"gps"\nutc_offset = "+02:00"', ["utc_offset is a time zone"]),
        ('"gps"', '"gps"\ncolumns = { heading = true }', ["columns.heading names no column"]),
        ('calibration = "lens/calib.txt"', "", ["calibration is missing", "projection"]),
        ("180", '180\nprojection = "equisolid"', ["Remove one"]),
        ("180", "180\nlever_arm_m = [1, 2]", ["lever_arm_m[3] is missing"]),
    ],
)
def test_single_mistake_gives_single_error(directory, old, new, fragments):
    [message] = get_error_messages(directory, CLEAN.replace(old, new))
    assert [fragment for fragment in fragments if fragment not in message] == []


def test_all_errors_are_reported_together(directory):
    text = CLEAN.replace("pose.csv", "gone.csv").replace("30.0", '"north"') + '[[video]]\nfile = "sky.mp4"\n'
    assert [message.split()[0] for message in get_error_messages(directory, text)] == [
        "video[2].time_scale",
        "video[2].sync_accuracy_s",
        "video[2].start",
        "camera.mount.yaw_deg",
        "pose.file",
    ]


def test_missing_run_file_is_reported_with_fix(tmp_path):
    with pytest.raises(InputError, match="railsky init"):
        read_run_file(tmp_path)
    (tmp_path / "run.toml.txt").touch()
    with pytest.raises(InputError, match="Rename it"):
        read_run_file(tmp_path)


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text("ab1[]{}=\",.\\\n#'é\0", max_size=4))
def test_arbitrary_edit_yields_run_or_input_error(directory, offset, deleted_count, inserted):
    try:
        outcome = read_text_as_run(directory, CLEAN[:offset] + inserted + CLEAN[offset + deleted_count :])
    except InputError as error:
        outcome = error
    assert isinstance(outcome, RunFile) or (outcome.cause and outcome.fix)


def test_run_file_module_does_not_import_numpy():
    code = "import sys, railsky.config.run_file; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
