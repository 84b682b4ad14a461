"""Assertions and helpers for tests of whole surveys."""

import geopandas as gpd
import pytest
from geopandas.testing import assert_geodataframe_equal


def assert_same_geopackage(actual_directory, expected_directory):
    for layer in ("positions", "segments", "balise_zones", "balises"):
        actual = gpd.read_file(actual_directory / "survey.gpkg", layer=layer)
        assert_geodataframe_equal(actual, gpd.read_file(expected_directory / "survey.gpkg", layer=layer))


def mark_missed_target(reason):
    """Mark a target that the shipped weights miss (docs/model-card.md). Strict, so meeting it fails the test."""
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)


def replace_in(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
