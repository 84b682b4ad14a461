"""Range residuals: corrected pseudoranges minus the distances from the known antenna trajectory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from railsky.core.arrays import BoolArray, FloatArray, IntArray
from railsky.geodesy.directions import convert_enu_to_angles
from railsky.geodesy.wgs84 import compute_enu_from_ecef, convert_geodetic_to_ecef
from railsky.gnss.atmosphere import (
    compute_klobuchar_delay_m,
    compute_tropospheric_mapping,
    compute_zenith_tropospheric_delay_m,
)
from railsky.gnss.broadcast_clocks import compute_satellite_states
from railsky.gnss.orbits import Orbits
from railsky.gnss.ranges import (
    L1_HZ,
    SPEED_OF_LIGHT_M_S,
    RangeObservations,
    compute_ionosphere_free,
    compute_noise_amplification,
)
from railsky.gnss.systems import EARTH_RATE_RAD_S
from railsky.receiver.cn0.reference_curve import compute_row_medians
from railsky.receiver.code_minus_carrier import compute_code_minus_carrier

_MIN_DUAL_FREQUENCY_FRACTION = 0.5
_MAX_RECEIVER_CLOCK_S = 0.1


class AntennaStates(NamedTuple):
    """The reference trajectory at some times. The antenna is `offset_enu_m` (time, 3) from the geodetic position."""

    lat_deg: FloatArray
    lon_deg: FloatArray
    height_m: FloatArray
    offset_enu_m: FloatArray
    bearing_deg: FloatArray


@dataclass(frozen=True, eq=False)
class RangeResiduals:
    """All that validation needs of a run. Matrices are (epoch, satellite) and NaN where there is no range."""

    time_gps_s: FloatArray  # of reception, corrected for the receiver's clock
    lat_deg: FloatArray
    lon_deg: FloatArray
    bearing_deg: FloatArray  # of the track
    satellites: tuple[str, ...]
    noise_amplification: FloatArray  # (satellite,): of the ionosphere-free combination, or 1 on a single frequency
    azimuth_deg: FloatArray
    elevation_deg: FloatArray
    residual_m: FloatArray  # includes an arbitrary clock offset per epoch and constellation
    ionosphere_m: FloatArray  # the modelled delay that was subtracted; 0 on two frequencies
    code_minus_carrier_m: FloatArray  # includes an arbitrary offset per arc
    arc_index: IntArray  # counts each satellite's intervals of continuous carrier phase

    @property
    def is_dual_frequency(self) -> bool:
        return bool((self.noise_amplification > 1).all())

    @property
    def systems(self) -> np.ndarray:
        """The system letter of each satellite."""
        return np.array(self.satellites, "U1")


def is_dual_frequency(ranges: RangeObservations) -> bool:
    """Return whether at least half of the GPS and Galileo ranges (or, without those, of all) have a second signal."""
    is_counted = np.isin(np.array(ranges.satellites, "U1"), ["G", "E"])
    is_measured = np.isfinite(ranges.pseudorange_m[:, is_counted | ~is_counted.any()])
    return bool(is_measured.all(axis=-1).sum() >= max(_MIN_DUAL_FREQUENCY_FRACTION * is_measured[..., 0].sum(), 1))


def compute_range_residuals(
    ranges: RangeObservations, orbits: Orbits, interpolate_antenna: Callable[[FloatArray], AntennaStates]
) -> RangeResiduals:
    """Model every range from the broadcast orbits and clocks, the atmosphere and the antenna's trajectory.

    `interpolate_antenna` maps GPS seconds to the reference trajectory. A dual-frequency receiver's ranges are combined
    to be ionosphere-free, and those with one signal only are dropped; otherwise the Klobuchar model is applied.
    """
    is_dual = is_dual_frequency(ranges)
    columns = [index for index, name in enumerate(ranges.satellites) if len(ranges.signals[name[0]]) > is_dual]
    satellites = tuple(ranges.satellites[column] for column in columns)
    frequencies_hz = [[signal.frequency_hz for signal in ranges.signals[name[0]]] for name in satellites]
    satellite_ecef_m, corrected_m = _correct_satellite_clocks(ranges, columns, orbits, is_dual)

    # Receivers let their clocks run free by milliseconds, which is decimetres of track.
    distance_m, _ = _compute_geometry(satellite_ecef_m, interpolate_antenna(ranges.time_gps_s))
    clock_m = np.nan_to_num(compute_row_medians(corrected_m - distance_m))
    time_gps_s = ranges.time_gps_s - np.clip(
        clock_m / SPEED_OF_LIGHT_M_S, -_MAX_RECEIVER_CLOCK_S, _MAX_RECEIVER_CLOCK_S
    )
    antenna = interpolate_antenna(time_gps_s)
    distance_m, directions_enu = _compute_geometry(satellite_ecef_m, antenna)
    azimuth_deg, elevation_deg = convert_enu_to_angles(directions_enu)

    antenna_height_m = antenna.height_m + antenna.offset_enu_m[:, 2]
    zenith_m = compute_zenith_tropospheric_delay_m(time_gps_s, antenna.lat_deg, antenna_height_m)
    troposphere_m = zenith_m[:, None] * compute_tropospheric_mapping(elevation_deg)
    ionosphere_m = np.zeros_like(distance_m)
    if not is_dual:
        coefficients = np.zeros(8) if orbits.ionosphere is None else orbits.ionosphere
        observer = time_gps_s[:, None], antenna.lat_deg[:, None], antenna.lon_deg[:, None]
        ionosphere_m = compute_klobuchar_delay_m(coefficients, *observer, azimuth_deg, elevation_deg)
        ionosphere_m *= np.array([(L1_HZ / pair[0]) ** 2 for pair in frequencies_hz])

    code_minus_carrier_m, arc_index = np.empty(distance_m.shape, np.float32), np.empty(distance_m.shape, np.int32)
    for index, column in enumerate(columns):
        code_minus_carrier_m[:, index], arc_index[:, index] = compute_code_minus_carrier(
            ranges, column, None if is_dual else ionosphere_m[:, index]
        )
    return RangeResiduals(
        time_gps_s,
        antenna.lat_deg,
        antenna.lon_deg,
        antenna.bearing_deg,
        satellites,
        np.array([compute_noise_amplification(*pair) if is_dual else 1.0 for pair in frequencies_hz]),
        azimuth_deg.astype(np.float32),
        elevation_deg.astype(np.float32),
        (corrected_m - distance_m - clock_m[:, None] - troposphere_m - ionosphere_m).astype(np.float32),
        ionosphere_m.astype(np.float32),
        code_minus_carrier_m,
        arc_index,
    )


def remove_median_clocks(residual_m: FloatArray, systems: np.ndarray, is_reference: BoolArray) -> FloatArray:
    """Subtract, per epoch and constellation, the median residual of the `is_reference` ranges.

    The result is NaN where there are fewer than two of them, as one range determines nothing but the clock.
    """
    centred_m = np.full_like(residual_m, np.nan)
    for system in np.unique(systems):
        is_member = systems == system
        reference_m = np.where(is_reference[:, is_member], residual_m[:, is_member], np.nan)
        clock_m = np.where(np.isfinite(reference_m).sum(axis=1) >= 2, compute_row_medians(reference_m), np.nan)
        centred_m[:, is_member] = residual_m[:, is_member] - clock_m[:, None]
    return centred_m


def _correct_satellite_clocks(
    ranges: RangeObservations, columns: list[int], orbits: Orbits, is_dual: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the satellites' positions at transmission (epoch, column, 3) and their corrected pseudoranges."""
    satellite_ecef_m = np.full((len(ranges.time_gps_s), len(columns), 3), np.nan)
    corrected_m = np.full(satellite_ecef_m.shape[:2], np.nan)
    for index, column in enumerate(columns):
        satellite = ranges.satellites[column]
        signals = ranges.signals[satellite[0]][: 1 + is_dual]
        epochs = np.flatnonzero(np.isfinite(ranges.pseudorange_m[:, column, : len(signals)]).all(axis=1))
        pseudorange_m = ranges.pseudorange_m[epochs, column, : len(signals)]
        satellite_time_gps_s = ranges.time_gps_s[epochs] - pseudorange_m[:, 0] / SPEED_OF_LIGHT_M_S
        satellite_ecef_m[epochs, index], clock_m = compute_satellite_states(
            orbits, satellite, signals, satellite_time_gps_s
        )
        pseudorange_m += clock_m
        corrected_m[epochs, index] = (
            compute_ionosphere_free(pseudorange_m, *(signal.frequency_hz for signal in signals))
            if is_dual
            else pseudorange_m[:, 0]
        )
    return satellite_ecef_m, corrected_m


def _compute_geometry(satellite_ecef_m: FloatArray, antenna: AntennaStates) -> tuple[FloatArray, FloatArray]:
    """Return the distances, with the Earth's rotation during the signal's travel, and the unit vectors in ENU."""
    ecef_from_enu = np.swapaxes(compute_enu_from_ecef(antenna.lat_deg, antenna.lon_deg), -1, -2)
    antenna_ecef_m = convert_geodetic_to_ecef(antenna.lat_deg, antenna.lon_deg, antenna.height_m)
    antenna_ecef_m += np.einsum("eij,ej->ei", ecef_from_enu, antenna.offset_enu_m)
    offsets_enu_m = (satellite_ecef_m - antenna_ecef_m[:, None]) @ ecef_from_enu
    distance_m = np.linalg.norm(offsets_enu_m, axis=-1)
    swept_m2 = satellite_ecef_m[..., 0] * antenna_ecef_m[:, 1:2] - satellite_ecef_m[..., 1] * antenna_ecef_m[:, :1]
    return distance_m + EARTH_RATE_RAD_S * swept_m2 / SPEED_OF_LIGHT_M_S, offsets_enu_m / distance_m[..., None]
