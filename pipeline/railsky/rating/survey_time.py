"""Line of sight at survey time (Böker et al., equation 1), and the DOP of the LOS satellites."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict, cast

import numpy as np

from railsky.config.recipe import SatelliteSettings
from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.geodesy.directions import convert_angles_to_enu
from railsky.gnss.dop import compute_dop


@dataclass(frozen=True, eq=False)
class SatelliteSamples:
    """The satellites at survey time. Arrays have shape (position, satellite), and are NaN below the horizon."""

    names: Sequence[str]  # RINEX ids
    azimuth_deg: FloatArray
    elevation_deg: FloatArray
    sky_probability: FloatArray  # also NaN in directions that were not seen


class SurveyTimeMetrics(TypedDict, total=False):
    """The survey-time columns of the `positions` layer, each of shape (position,). Absent without orbits."""

    n_los: IntArray
    n_nlos: IntArray
    los_satellites: np.ndarray
    nlos_satellites: np.ndarray
    gdop: FloatArray
    pdop: FloatArray
    hdop: FloatArray
    vdop: FloatArray
    along_dop: FloatArray


def classify_line_of_sight(satellites: SatelliteSamples, settings: SatelliteSettings) -> tuple[BoolArray, BoolArray]:
    """Return LOS and NLOS, shape (position, satellite).

    A satellite below the elevation mask, or outside the constellations of `settings`, is neither.
    """
    is_selected = np.array([name[0] in settings.letters for name in satellites.names], bool)
    is_counted = is_selected & (satellites.elevation_deg > settings.elevation_mask_deg)
    is_in_sky = satellites.sky_probability > settings.los_above
    return is_counted & is_in_sky, is_counted & ~is_in_sky


def compute_survey_time_metrics(
    satellites: SatelliteSamples, bearing_deg: FloatArray, settings: SatelliteSettings
) -> SurveyTimeMetrics:
    """Return the LOS and NLOS satellites and the DOPs. `bearing_deg` is the track's, shape (position,)."""
    los, nlos = classify_line_of_sight(satellites, settings)
    used = los.any(axis=0)
    angles_deg = (values[:, used].astype(float) for values in (satellites.azimuth_deg, satellites.elevation_deg))
    systems = np.array([name[0] for name in satellites.names])[used]
    dops = compute_dop(convert_angles_to_enu(*angles_deg), los[:, used], systems, bearing_deg.astype(float))
    metrics = {
        "n_los": los.sum(axis=1),
        "n_nlos": nlos.sum(axis=1),
        "los_satellites": _join_names(satellites.names, los),
        "nlos_satellites": _join_names(satellites.names, nlos),
    }
    return cast(SurveyTimeMetrics, metrics | {name: np.round(values, 4) for name, values in dops.items()})


def _join_names(names: Sequence[str], is_selected: BoolArray) -> np.ndarray:
    """Return each row's selected names, separated by spaces. Equal consecutive rows share one string."""
    is_new_row = np.concatenate([[True], (is_selected[1:] != is_selected[:-1]).any(axis=1)])
    name_array = np.array(names)
    strings = np.array([" ".join(name_array[row].tolist()) for row in is_selected[is_new_row]], object)
    return strings[np.cumsum(is_new_row) - 1]
