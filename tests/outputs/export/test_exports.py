import csv
import json
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

from output_samples import SPECIAL_TEXT
from railsky.core.errors import InputError
from railsky.outputs.export.tables import export_survey, write_table
from railsky.outputs.geopackage.io import read_survey

KML = {"": "http://www.opengis.net/kml/2.2"}


@pytest.fixture(scope="module")
def survey(special_text_survey):
    return read_survey(special_text_survey.directory)


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_csv_export_contains_every_layer_and_provenance(survey, tmp_path):
    paths = export_survey(survey, "csv", tmp_path)
    assert [path.stem for path in paths] == ["positions", "segments", "balise_zones", "balises", "provenance"]
    positions = read_csv_rows(paths[0])
    assert (positions[1]["time_utc"], positions[1]["simulated"]) == ("2024-05-06T10:00:00.156Z", "true")
    assert float(positions[0]["lat_deg"]) == pytest.approx(survey.positions.geometry.y[0], abs=1e-8)
    assert [(positions[row]["pdop"], positions[row]["n_los"]) for row in (650, 870)] == [("inf", "0"), ("", "")]
    assert (
        gpd.read_file(paths[1])
        .geom_equals_exact(survey.segments.geometry.set_crs(None, allow_override=True), 1e-7)
        .all()
    )
    assert read_csv_rows(paths[3])[0]["name"] == f"'{SPECIAL_TEXT}"


def test_csv_escapes_formulas_but_not_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(1)", " =1", "\t1", "-1+1"]
    plain_texts = ["-12.5", "B-1", 'say "a,b"\nand more', "Süd"]
    write_table(pd.DataFrame({"=note": formulas + plain_texts, "offset_m": -1.5}), tmp_path / "list.csv")
    rows = read_csv_rows(tmp_path / "list.csv")
    assert [row["'=note"] for row in rows] == [f"'{text}" for text in formulas] + plain_texts
    assert rows[0]["offset_m"] == "-1.5"
    assert (tmp_path / "list.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_geojson_encodes_infinity_as_a_large_finite_number(survey, tmp_path):
    (path,) = export_survey(survey, "geojson", tmp_path, layers=["segments"])
    collection = json.loads(path.read_text(encoding="utf-8"), parse_constant=pytest.fail)
    tunnel, unknown = (collection["features"][row]["properties"] for row in (65, 87))
    assert tunnel["pdop_p95"] > 1e300
    assert (unknown["pdop_p95"], unknown["track_id"]) == (None, SPECIAL_TEXT)
    assert "Simulated" in collection["description"]
    assert collection["features"][0]["geometry"]["coordinates"][0] == pytest.approx([4.4, 50.9])


def test_kml_is_styled_and_readable_by_gdal(survey, tmp_path):
    paths = {path.stem: path for path in export_survey(survey, "kml", tmp_path)}
    assert list(paths) == ["segments", "balise_zones", "balises"]
    document = ElementTree.parse(paths["segments"]).find("Document", KML)
    assert [url.text for url in document.iterfind("Placemark/styleUrl", KML)] == list("#" + survey.segments.rating)
    assert document.findtext("Style[@id='unsuitable']/LineStyle/color", None, KML) == "ff1e2fc2"
    assert document.findtext(".//SimpleData[@name='track_id']", None, KML) == SPECIAL_TEXT
    assert "<img" not in document.findtext("description", None, KML)
    balises = gpd.read_file(paths["balises"])
    assert balises.Name[0] == SPECIAL_TEXT
    assert balises.geom_equals_exact(survey.balises.geometry, 1e-7).all()


@pytest.mark.parametrize("suffix", [".csv", ".geojson", ".KML", ".gpkg"])
@pytest.mark.parametrize("row_count", [0, 2])
@pytest.mark.parametrize("has_geometry", [True, False])
def test_write_table_supports_empty_and_non_spatial_tables(suffix, row_count, has_geometry, tmp_path):
    table = pd.DataFrame({"name": ["bell\x07", None], "n": pd.array([1, None]), "worse": [np.inf, np.nan]}, [5, 5])
    if has_geometry:
        table = gpd.GeoDataFrame(table, geometry=[shapely.Point(600_000, 5_640_000), None], crs=32631)
    path = tmp_path / f"verdicts{suffix}"
    for _ in range(2):
        write_table(table[:row_count], path)
    if suffix == ".KML":
        assert len(ElementTree.parse(path).findall(".//Placemark", KML)) == row_count
    else:
        assert len(gpd.read_file(path)) == row_count
    if has_geometry and row_count and suffix != ".csv":
        assert gpd.read_file(path).geometry[0].y == pytest.approx(50.9, abs=0.01)


def test_invalid_format_layer_or_path_is_rejected(survey, tmp_path):
    with pytest.raises(InputError, match=r"\.geojson"):
        write_table(survey.balises, tmp_path / "list.xlsx")
    with pytest.raises(InputError, match="would be lost"):
        write_table(survey.balises, survey.directory / "survey.gpkg")
    with pytest.raises(InputError, match="not an export format"):
        export_survey(survey, "shp")
    with pytest.raises(InputError, match="not a layer"):
        export_survey(survey, "csv", layers=["signals"])
    (tmp_path / "existing_file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        export_survey(survey, "csv", tmp_path / "existing_file")
