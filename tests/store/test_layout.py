"""Reading sky.zarr, its lock and its format version."""

import json

import numpy as np
import pytest
import xarray as xr

import railsky
from railsky.store.root import Store
from railsky.store.run import StoredRun
from railsky.store.schema import Array


def test_store_opens_with_plain_xarray(reference_survey):
    tree = xr.open_datatree(reference_survey.directory / "sky.zarr", engine="zarr", consolidated=False)
    sky = tree[reference_survey.runs[0].store_group]
    assert tree.attrs["format_version"] == sky.attrs["format_version"] == 1
    assert sky["mask"].sizes == {"position": len(reference_survey.positions), "elevation": 90, "azimuth": 360}
    assert sky["complete"].all()
    zenith = sky["mask"].sel(elevation=89.5, azimuth=0.5).to_numpy()
    distance_m = sky["distance_m"].to_numpy()
    assert set(zenith[(distance_m > 172) & (distance_m < 198)]) == {1}
    assert set(zenith[distance_m < 50]) == {3}
    assert railsky.open_sky(reference_survey.directory)["satellite"].size == len(sky.attrs["satellites"]) > 0


@pytest.mark.parametrize("name", [Array.MASK, Array.IMAGE_STATISTICS, Array.LAT_DEG])
def test_rows_are_read_in_the_requested_order(reference_survey, name):
    (group,) = Store(reference_survey.directory).list_run_groups()
    rows = np.array([90, 3, 64, 3, 63, 140])
    assert np.array_equal(StoredRun(group).read(name, rows), StoredRun(group).read(name)[rows], equal_nan=True)
    assert len(StoredRun(group).read(name, rows[:0])) == 0


def test_concurrent_writer_is_rejected(mask_video_run, survey_copy):
    with Store(survey_copy).lock(), pytest.raises(railsky.InputError, match="another railsky command"):
        railsky.survey(mask_video_run, survey_copy, workers=0)


def test_newer_format_version_is_rejected(mask_video_run, survey_copy):
    metadata = json.loads((survey_copy / "sky.zarr/zarr.json").read_text())
    metadata["attributes"]["format_version"] = 2
    (survey_copy / "sky.zarr/zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(railsky.InputError, match="Upgrade railsky"):
        railsky.survey(mask_video_run, survey_copy, workers=0)
