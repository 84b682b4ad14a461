"""Review, variants and clearance, from a simulated run to the outputs."""

import shutil

import pytest

import railsky
from railsky.simulation.runs import write_run
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec

TUNNEL = Feature("tunnel", 20, 45)
BUILDINGS = Feature("buildings", 130, 200, {"sides": (1,), "height_m": 30, "setback_m": 9})  # on the right
RECIPE = "[balises]\nline_speed_kmh = 7.2\nmax_spacing_m = 90\n"  # recovery takes 10 to 60 m
HEADER = "action,run,from_m,to_m,rating,author,date,reason\n"


def write_scene(directory, *scenery, start_utc="2024-06-18T09:30:00"):
    journey = MotionProfile(speeds=((0, 25), (12, 25)), curves=((0, 0), (300, 0)), start_utc=start_utc)
    rig = Rig(size_px=(224, 200), frames_per_s=10, content="sky-mask")
    write_run(directory, RunSpec(scenery, journey, rig, centreline=True, truth_stride=1000))
    with (directory / "run.toml").open("a") as stream:
        stream.write("\n[checks]\nalignment = false\n")
    return directory


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("replanning")
    (directory / "slow.toml").write_text(RECIPE)
    run = write_scene(directory / "line", TUNNEL, BUILDINGS)
    return railsky.survey(run, directory / "out", recipe=directory / "slow.toml", workers=0)


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original.directory, tmp_path / "out")


def write_review(directory, *rows):
    path = directory.parent / "review.csv"
    path.write_text(HEADER + "".join(f"{row},AB,2025-01-01,=site <visit>\n" for row in rows))
    return path


def count_physical(survey):
    return (survey.balises.kind == "physical").sum()


def get_rating(survey, at_m):
    return tuple(survey.segments.set_index("from_m").loc[at_m, ["rating", "computed_rating"]])


def test_review_is_stored_shown_and_removed(directory):
    without_evidence = "set-rating,,250,260,unsuitable", "set-rating,,270,280,suitable"
    review = write_review(directory, "set-rating,,150,180,suitable", "reject-frames,line,240,290,", *without_evidence)
    railsky.rate(directory, review=review)
    review.unlink()
    railsky.rate(directory, recipe="strict")
    survey = railsky.open_survey(directory)
    assert get_rating(survey, 160) == ("suitable", "unsuitable")
    assert [get_rating(survey, at_m)[0] for at_m in (250, 260, 270)] == ["unsuitable", "unknown", "suitable"]
    assert any(reason.startswith("rejected by review") for reason in survey.runs[0].frames_rejected)
    report = (directory / "report.html").read_text(encoding="utf-8")
    assert "Set to suitable: 150 to 180 m (AB, 2025-01-01: =site &lt;visit&gt;)." in report
    assert "computed: unsuitable" in report
    assert "set by review (AB" in railsky.inspect(directory, 165).text
    assert get_rating(railsky.rate(directory, review=write_review(directory)), 160) == ("unsuitable", "unsuitable")


def test_unmatched_row_changes_nothing(directory):
    before = [(directory / name).read_bytes() for name in ("survey.gpkg", "sky.zarr/zarr.json")]
    with pytest.raises(railsky.InputError, match=r"line 2.*matches no surveyed segment"):
        railsky.rate(directory, review=write_review(directory, "set-rating,,5000,5100,marginal"))
    assert [(directory / name).read_bytes() for name in ("survey.gpkg", "sky.zarr/zarr.json")] == before


def test_variant_with_a_centreline_keeps_the_review_until_an_added_run_is_worse(original, directory, tmp_path):
    review = write_review(directory, "set-rating,line,150,180,marginal")
    track, variant = original.directory.parent / "line" / "track.geojson", tmp_path / "variant"
    before = (directory / "survey.gpkg").read_bytes()
    assert railsky.rate(directory, track=track, review=review, out=variant).has_centreline
    assert (directory / "survey.gpkg").read_bytes() == before
    shutil.rmtree(directory)
    assert railsky.rate(variant).segments.reason.str.endswith("computed: unsuitable").sum() >= 2

    later = write_scene(tmp_path / "later", Feature("tunnel", 140, 190), start_utc="2024-09-18T09:30:00")
    survey = railsky.survey(later, variant, add=True, review=review, workers=0)
    assert not survey.segments.reason.str.endswith("computed: unsuitable").any()
    assert "Review to marginal lapsed" in (variant / "report.html").read_text(encoding="utf-8")


def test_clearance_predicts_the_survey_without_the_obstacle(original, directory, tmp_path):
    layer = railsky.clearance(directory)
    first = layer.iloc[0]
    assert (first.side, first["rank"]) == ("right", 1)
    assert TUNNEL.to_m < first.from_m < BUILDINGS.from_m
    assert BUILDINGS.to_m < first.to_m < BUILDINGS.to_m + 50
    assert railsky.open_survey(directory).clearance.equals(layer)
    assert "Where clearing would help" in (directory / "report.html").read_text(encoding="utf-8")
    assert "clearance.csv" in [path.name for path in railsky.export(directory)]

    cleared = railsky.survey(
        write_scene(tmp_path / "line", TUNNEL),
        tmp_path / "cleared",
        recipe=original.directory.parent / "slow.toml",
        workers=0,
    )
    assert set(cleared.segments.rating[cleared.segments.from_m.between(first.from_m, first.to_m, "left")]) == {
        "suitable"
    }
    assert count_physical(original) - count_physical(cleared) == first.physical_balises_saved > 0
    assert railsky.rate(directory).clearance is None
    assert not list(directory.glob("survey-*.gpkg"))
