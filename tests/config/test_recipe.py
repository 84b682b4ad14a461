import runpy
from pathlib import Path

import pytest

from railsky.config.recipe import list_shipped_recipes, load_recipe
from railsky.core.errors import InputError
from railsky.gnss.constellation import build_nominal_constellation
from railsky.rating.replay import compute_open_sky_availability, compute_replay_geometry

SCHEMAS = Path(__file__).parents[2] / "schemas"


def test_every_shipped_recipe_differs_from_the_default():
    tables = [load_recipe(name).model_dump_json(exclude={"name", "description"}) for name in list_shipped_recipes()]
    assert len(set(tables)) == len(tables) >= 6


@pytest.mark.parametrize("lat_lon_deg", [(-35, 150), (0, 30), (36, 140), (50, 10), (68, 20)])
def test_open_sky_passes_the_strict_recipe(lat_lon_deg):
    strict = load_recipe("strict")
    assert (
        compute_open_sky_availability(compute_replay_geometry(build_nominal_constellation(), *lat_lon_deg, strict))
        >= strict.segments.suitable_from
    )


def test_omitted_keys_take_default_values(tmp_path):
    (tmp_path / "mine.toml").write_text('[balises]\nline_speed_kmh = 60\n[segmentation]\nmodel = "m.safetensors"')
    recipe = load_recipe(tmp_path / "mine.toml")
    assert (recipe.name, recipe.balises.line_speed_kmh, recipe.balises.max_spacing_m) == ("mine", 60, 1000)
    assert recipe.segmentation.model == str(tmp_path / "m.safetensors")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[solution]\nsatellite_fault = 1e-4", "integrity_risk"),
        ("[solution]\nmax_pdpo = 4", "max_pdop"),
        ("", "has no keys"),
        ("[segments]\nmarginal_from = 0.995", "must not exceed"),
        ('[satellites]\nconstellations = ["BeiDou"]', 'source = "real"'),
    ],
)
def test_invalid_recipe_is_rejected(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_recipe(tmp_path / "mine.toml")


def test_the_schemas_are_those_of_the_code():
    for name, text in runpy.run_path(str(SCHEMAS / "generate.py"))["build_schema_files"]().items():
        assert (SCHEMAS / name).read_text(encoding="utf-8") == text, "run `make schemas`"
