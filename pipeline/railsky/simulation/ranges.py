"""Simulated dual-frequency pseudoranges and carrier phases, with a chosen multipath factor and reflections."""

import numpy as np
from scipy.signal import lfilter

from railsky.core.arrays import FloatArray
from railsky.geodesy.wgs84 import compute_look_directions_enu, convert_geodetic_to_ecef
from railsky.gnss.atmosphere import compute_tropospheric_mapping, compute_zenith_tropospheric_delay_m
from railsky.gnss.ranges import L1_HZ, L5_HZ, SPEED_OF_LIGHT_M_S
from railsky.gnss.systems import EARTH_RATE_RAD_S
from railsky.rating.error_model import compute_local_sigma_m
from railsky.simulation.drive import RAIL_HEIGHT_M, VehicleStates
from railsky.simulation.satellites import CONSTELLATION, EPOCH_GPS_S, SATELLITES
from railsky.simulation.spec import RangeErrors

_SIGNALS = (("1C", L1_HZ), ("5Q", L5_HZ))
_ZENITH_IONOSPHERE_M = 2.0
_CARRIER_SIGMA_M = 0.002


def simulate_ranges(states: VehicleStates, spec: RangeErrors, seed: int) -> dict[str, FloatArray]:
    """Return the measurements (epoch, satellite) of an antenna at the camera, by RINEX observation type.

    `states` are at the true, evenly spaced times of reception; the receiver tags them `spec.clock_offset_s` later.
    """
    random = np.random.default_rng(seed)
    time_gps_s, lat_deg, lon_deg = states.time_gps_s, states.lat_deg, states.lon_deg
    height_m = RAIL_HEIGHT_M + states.position_m[:, 2]
    elapsed_s = time_gps_s - EPOCH_GPS_S
    position_ecef_m = CONSTELLATION.compute_positions_ecef_m(elapsed_s)
    sin_elevation = compute_look_directions_enu(position_ecef_m, lat_deg, lon_deg, height_m)[..., 2]
    elevation_deg = np.maximum(np.degrees(np.arcsin(sin_elevation)), 0)
    # The light-time equation, in the inertial frame that coincides with the Earth-fixed one at reception.
    velocity_m_s = CONSTELLATION.compute_positions_ecef_m(elapsed_s + 0.5) - CONSTELLATION.compute_positions_ecef_m(
        elapsed_s - 0.5
    )
    velocity_m_s += np.cross([0, 0, EARTH_RATE_RAD_S], position_ecef_m)
    offset_m = position_ecef_m - convert_geodetic_to_ecef(lat_deg, lon_deg, height_m)[:, None]
    range_m = np.zeros_like(elevation_deg)
    for _ in range(3):
        range_m = np.linalg.norm(offset_m - velocity_m_s * range_m[..., None] / SPEED_OF_LIGHT_M_S, axis=-1)

    zenith_m = compute_zenith_tropospheric_delay_m(time_gps_s, lat_deg, height_m)
    range_m += zenith_m[:, None] * compute_tropospheric_mapping(elevation_deg)
    for satellite, from_m, to_m, delay_m in spec.reflections:
        range_m[(from_m <= states.along_m) & (states.along_m <= to_m), SATELLITES.index(satellite)] += delay_m
    range_m += SPEED_OF_LIGHT_M_S * spec.clock_offset_s + random.normal(0, spec.sigma_ura_m, range_m.shape[1])
    ionosphere_m = _ZENITH_IONOSPHERE_M / np.sqrt(1 - (0.948 * np.cos(np.radians(elevation_deg))) ** 2)  # thin shell
    persistence = np.exp(-(time_gps_s[1] - time_gps_s[0]) / spec.correlation_time_s)
    measurements = {}
    for code, frequency_hz in _SIGNALS:
        innovations = random.standard_normal(range_m.shape)
        innovations[1:] *= np.sqrt(1 - persistence**2)
        multipath = lfilter([1], [1, -persistence], innovations, axis=0)
        multipath_m = spec.multipath_factor * compute_local_sigma_m(elevation_deg) * multipath
        dispersion_m = ionosphere_m * (L1_HZ / frequency_hz) ** 2
        carrier_m = range_m - dispersion_m + random.normal(0, _CARRIER_SIGMA_M, range_m.shape)
        ambiguity = random.integers(-1000, 1000, range_m.shape[1])
        measurements[f"C{code}"] = range_m + dispersion_m + multipath_m
        measurements[f"L{code}"] = carrier_m * frequency_hz / SPEED_OF_LIGHT_M_S + ambiguity
    return measurements
