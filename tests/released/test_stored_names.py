"""Stored names and hashes must survive any rename in the code. Never change an expected value in this file."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from railsky.config.recipe import load_recipe, replace_model
from railsky.config.run_file import read_run_file
from railsky.core.diagnostics import Finding
from railsky.core.hashing import compute_fingerprint
from railsky.gnss.constellation import Constellation
from railsky.masking.imagery.source import select_model_card
from railsky.readers.run.recording import open_recording
from railsky.store.root import Store
from railsky.store.run import StoredRun
from railsky.store.schema import Array
from railsky.track.network import ExcludedZone, FixedBalise, Network, PlacementConstraints
from railsky.workflow.validation import open_imagery

GROUPS = {"monday": "run-dc3979768579b358", "tuesday": "run-cdb0acc1e26004df"}
FOOTAGE = {"monday": "20d94a1dd4f7c394dca3c7b0fde2896c", "tuesday": "6d70fb4f265509d0bffd0cc0651af63b"}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).with_name("format-1-two-runs.tar.xz"), directory)
    return directory


def read_json_attributes(group):
    return json.loads((group / "zarr.json").read_text())["attributes"]


def test_fingerprint_is_pinned():
    parts = {"a": [1, 2.5, None, True], "b": ("é", b"\0")}, np.arange(3, dtype="<i4"), b"bytes"
    assert compute_fingerprint(*parts) == "6fd5bb7ea32b0236"
    assert compute_fingerprint([np.float64(2.5), np.True_, np.str_("a")]) == compute_fingerprint([2.5, True, "a"])


def test_fingerprint_rejects_objects_whose_text_names_their_class():
    with pytest.raises(TypeError, match="Finding"):
        compute_fingerprint({"finding": Finding("clock", "passed", "")})


@pytest.mark.parametrize("name", GROUPS)
def test_released_run_gives_its_stored_hashes_and_names(directory, name):
    run_directory, group = directory / "runs" / name, directory / "survey/sky.zarr" / GROUPS[name]
    with (run_directory / "run.toml").open("a") as stream:
        stream.write("\n[checks]\nalignment = false\n")
    recipe = replace_model(load_recipe(), directory / "models/own-camera.safetensors")
    card = select_model_card(read_run_file(run_directory), recipe)
    recording, stored = open_recording(run_directory), StoredRun(group)
    plan = open_imagery(recording, card, recipe, thread_count=1).plan
    attrs = {**plan.attrs, **plan.provenance}

    assert attrs["footage"] == [FOOTAGE[name]]
    assert recording.camera.fingerprint == "83482b00778ed83ead5d7f4140450c12"
    np.testing.assert_array_equal(plan.arrays[Array("look_key")], stored.read(Array("look_key")))
    for key in ("segmentation", "statistics", "model"):
        assert attrs[key] == stored.attrs[key]
    assert set(stored.attrs) - set(attrs) == {"format_version", "grid", "chunk_positions", "failures"}
    assert {*attrs["findings"][0]} == {"check", "outcome", "message"}
    for array in map(Array, set(stored.metadata.array_checksums) - set(stored.metadata.chunk_arrays)):
        assert plan.arrays[array].dtype == stored.read(array).dtype, array


def test_findings_and_constellation_round_trip(directory):
    attrs = read_json_attributes(directory / "survey/sky.zarr" / GROUPS["monday"])
    assert [Finding.from_json(finding).to_json() for finding in attrs["findings"]] == attrs["findings"]
    assert Constellation.from_table(attrs["constellation"]).to_table() == attrs["constellation"]


def test_recipe_keeps_every_released_key(directory):
    expected = read_json_attributes(directory / "survey/sky.zarr")["survey"]["recipe"]
    actual = Store(directory / "survey").require_manifest().recipe.model_dump(mode="json")
    for name, table in expected.items():
        assert table.items() <= actual[name].items() if isinstance(table, dict) else table == actual[name]


def test_centreline_keeps_every_released_key(directory):
    content = Store(directory / "survey").read_centreline("centreline-fc12a4d82113c12a")
    fixed = FixedBalise(name="B1", kind="physical", direction="both", line=0, at_m=12.5)
    excluded = ExcludedZone(reason="bridge", kind="both", line=0, from_m=20.0, to_m=30.0)
    network = replace(Network.from_bytes(content), constraints=PlacementConstraints((fixed,), (excluded,)))
    expected, actual = (dict(np.load(io.BytesIO(archive))) for archive in (content, network.to_bytes()))
    expected_header, header = (json.loads(arrays.pop("header").tobytes()) for arrays in (expected, actual))
    expected_header |= {"fixed": [["B1", "physical", "both", 0, 12.5]], "excluded": [["bridge", "both", 0, 20, 30]]}
    assert expected_header.items() <= header.items()
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values)
