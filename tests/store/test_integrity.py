"""Lost, truncated, altered and outdated data never raises a rating, and surveying again repairs it."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import av
import cv2
import pytest

import railsky
from railsky.store.root import Store
from railsky.store.run import StoredRun
from railsky.workflow import assembly
from store_damage import DAMAGES, damage_file, list_undetected_damage
from survey_checks import assert_same_geopackage, replace_in

CHUNK_POSITIONS = 40


@pytest.fixture(scope="module")
def chunked_survey(mask_video_run, tmp_path_factory):
    directory, track = tmp_path_factory.mktemp("chunked"), mask_video_run / "track.geojson"
    return railsky.survey(mask_video_run, directory, track=track, workers=0, chunk_positions=CHUNK_POSITIONS)


@pytest.fixture
def output_directory(chunked_survey, tmp_path):
    return shutil.copytree(chunked_survey.directory, tmp_path / "out")


@pytest.fixture
def group(chunked_survey, output_directory):
    return output_directory / "sky.zarr" / chunked_survey.runs[0].store_group


def run_survey(run, directory, **options):
    options = {"track": run / "track.geojson", "chunk_positions": CHUNK_POSITIONS} | options
    return railsky.survey(run, directory, workers=0, **options)


def reencode_video(path):
    """Replace the video by one with the same frames and time stamps, but other bytes."""
    with av.open(path) as source:
        stream = source.streams.video[0]
        rate, frames = stream.average_rate, [frame.to_ndarray(format="rgb24") for frame in source.decode(stream)]
    with av.open(path, "w") as target:
        stream = target.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "10"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in [*(av.VideoFrame.from_ndarray(rgb) for rgb in frames), None]:
            target.mux(stream.encode(frame))


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_any_file_of_a_run_is_detected(survey_copy, damage):
    (group,) = Store(survey_copy).list_run_groups()
    paths = [path for path in group.rglob("*") if path.is_file()]
    # Only the existence of a marker counts.
    expected = {"delete": set(), "truncate": {"complete/c/0"}, "alter": {"complete/c/0"}}[damage]
    assert set(list_undetected_damage(group, paths, damage)) == expected


def test_chunk_files_in_the_wrong_order_are_detected(group):
    for name in ("mask/c/{}/0/0", "chunk_checksum/c/{}/0"):
        shutil.copyfile(group / name.format(0), group / name.format(4))
    assert "mask" in StoredRun(group).list_unusable_arrays(4)


def test_unrelated_files_are_ignored(group):
    for directory in ("lat_deg/c", "complete/c", "mask/c/0"):
        (group / directory / ".DS_Store").write_bytes(b"\0")
    StoredRun(group).verify_arrays()
    assert StoredRun(group).find_complete_chunks().all()


@pytest.mark.parametrize(("file", "damage"), [("picture_statistics/c/0/0", "delete"), ("mask/c/0/0/0", "truncate")])
def test_damaged_chunk_is_unknown_listed_and_repaired(
    mask_video_run, chunked_survey, output_directory, group, file, damage
):
    damage_file(group / file, damage)
    survey = railsky.rate(output_directory)
    (failure,) = survey.runs[0].failed_chunks
    assert file.partition("/")[0] in failure
    assert chunked_survey.segments["rating"][:2].tolist() == ["suitable"] * 2
    assert not survey.positions["valid"][:CHUNK_POSITIONS].any()
    assert survey.segments["rating"][:4].tolist() == ["unknown"] * 4
    with pytest.raises(railsky.InputError, match="chunk 0"):
        railsky.open_sky(output_directory)
    assert not run_survey(mask_video_run, output_directory).runs[0].failed_chunks
    assert_same_geopackage(output_directory, chunked_survey.directory)


@pytest.mark.parametrize("pattern", ["run-*/lat_deg/c/0", "run-*/zarr.json", "centreline-*/content/c/0", "zarr.json"])
def test_lost_planned_data_is_rejected_and_repaired_without_new_masks(
    mask_video_run, chunked_survey, output_directory, group, pattern
):
    (path,) = (output_directory / "sky.zarr").glob(pattern)
    path.unlink()
    with pytest.raises(railsky.InputError, match=r"(?s)damaged.*railsky survey"):
        railsky.rate(output_directory)
    modified_ns = (group / "mask/c/0/0/0").stat().st_mtime_ns
    run_survey(mask_video_run, output_directory)
    assert (group / "mask/c/0/0/0").stat().st_mtime_ns == modified_ns
    assert_same_geopackage(output_directory, chunked_survey.directory)


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [("run-*/zarr.json", '"has_tilt": true', '"has_tilt": false'), ("zarr.json", ": 0.99,", ": 0.96,")],
)
def test_altered_attribute_is_rejected(output_directory, pattern, old, new):
    replace_in(*(output_directory / "sky.zarr").glob(pattern), old, new)
    with pytest.raises(railsky.InputError, match="checksum"):
        railsky.rate(output_directory)


def test_run_without_its_checksums_is_not_accepted_as_an_older_run(output_directory, group):
    metadata = json.loads((group / "zarr.json").read_text())
    del metadata["attributes"]["checksum"]
    (group / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(railsky.InputError, match="damaged"):
        railsky.rate(output_directory)


def test_damaged_masks_of_another_group_are_not_reused(run_copy, output_directory, group):
    damage_file(group / "picture_statistics/c/0/0", "delete")
    replace_in(run_copy / "run.toml", "sync_accuracy_s = 0.02", "sync_accuracy_s = 0.03")
    survey = run_survey(run_copy, output_directory)
    assert survey.runs[0].store_group != group.name
    assert survey.positions["valid"].all()


def test_task_results_are_trusted_over_a_stale_lookup_cache(
    mask_video_run, chunked_survey, output_directory, group, monkeypatch
):
    """An NFS client remembers a failed lookup until it lists the directory, and may serve an outdated listing."""
    (group / "picture_statistics/c/0/0").unlink()
    for marker in ("complete/c/4", "complete/c/5"):
        (group / marker).unlink()
    read_bytes, iterdir, failed_lookups = Path.read_bytes, Path.iterdir, set()
    outdated_markers = list((group / "complete/c").iterdir())

    def read_through_cache(path):
        if path in failed_lookups or not path.exists():
            failed_lookups.add(path)
            raise FileNotFoundError(path)
        return read_bytes(path)

    def list_through_cache(path):
        if path == group / "complete/c":
            return iter(outdated_markers)
        failed_lookups.difference_update(iterdir(path))
        return iterdir(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", read_through_cache)
        patch.setattr(Path, "iterdir", list_through_cache)
        assert not run_survey(mask_video_run, output_directory).runs[0].failed_chunks
    assert_same_geopackage(output_directory, chunked_survey.directory)


@pytest.mark.parametrize("command", ["open_survey", "export", "inspect", "balises", "compare"])
def test_commands_reject_an_edited_rating(chunked_survey, output_directory, tmp_path, command):
    with closing(sqlite3.connect(output_directory / "survey.gpkg")) as database, database:
        for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            database.create_function(name, 1, lambda _: 0)
        database.execute("UPDATE segments SET rating = 'suitable'")
    arguments = {"inspect": [185], "balises": [tmp_path / "proposed.csv"], "compare": [chunked_survey.directory]}
    with pytest.raises(railsky.InputError, match="edited: segments"):
        getattr(railsky, command)(output_directory, *arguments.get(command, []))


def test_add_keeps_the_recipe_of_the_last_rating(mask_video_run, output_directory):
    strict = railsky.rate(output_directory, recipe="strict")
    assert run_survey(mask_video_run, output_directory, add=True).recipe == strict.recipe


def test_add_replaces_a_run_whose_video_was_corrected(run_copy, tmp_path):
    first = run_survey(run_copy, tmp_path / "out")
    outdated = (tmp_path / "out/survey.gpkg").read_bytes()
    reencode_video(run_copy / "sky.mp4")
    (corrected,) = run_survey(run_copy, tmp_path / "out", add=True).runs
    assert corrected.name == first.runs[0].name
    assert corrected.store_group != first.runs[0].store_group

    (tmp_path / "out/survey.gpkg").write_bytes(outdated)  # as if it had been locked during the second survey
    with pytest.raises(railsky.InputError, match="covers other runs"):
        railsky.open_survey(tmp_path / "out")


def test_second_camera_is_kept_but_does_not_replace_a_lost_chunk(run_copy, chunked_survey, output_directory, group):
    reencode_video(run_copy / "sky.mp4")
    damage_file(group / "mask/c/0/0/0", "delete")
    survey = run_survey(run_copy, output_directory, add=True)
    assert len(survey.runs) == 2
    assert any("Both count" in finding.message for finding in survey.findings)
    assert chunked_survey.segments["rating"][:2].tolist() == ["suitable"] * 2
    assert survey.segments["rating"][:2].tolist() == ["unknown"] * 2
    assert survey.segments["rating"].iloc[-1] == "suitable"


def test_survey_restores_the_opencv_thread_count(mask_video_run, output_directory, group):
    (group / "complete/c/0").unlink()
    original = cv2.getNumThreads()
    cv2.setNumThreads(3)
    try:
        run_survey(mask_video_run, output_directory)
        assert cv2.getNumThreads() == 3
    finally:
        cv2.setNumThreads(original)


def test_rerating_keeps_the_earlier_balises_only_under_the_same_recipe(chunked_survey, output_directory, monkeypatch):
    assess_track, received = assembly.assess_track, []

    def record_previous_balises(*arguments):
        received.append(arguments[4])
        return assess_track(*arguments)

    monkeypatch.setattr(assembly, "assess_track", record_previous_balises)
    railsky.rate(output_directory)
    railsky.rate(output_directory, recipe="strict")
    assert received[0].equals(chunked_survey.balises)
    assert received[1] is None
