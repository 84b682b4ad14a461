"""Tropospheric and ionospheric delays of a ranging signal."""

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.gnss.ranges import SPEED_OF_LIGHT_M_S

# RTCA DO-229, by latitude: pressure (hPa), temperature (K), water vapour pressure (hPa), temperature lapse rate (K/m)
# and water vapour lapse rate. The annual means come first, then the seasonal amplitudes.
_LATITUDES_DEG = (15, 30, 45, 60, 75)
_CLIMATE = np.array(
    [
        [1013.25, 299.65, 26.31, 6.30e-3, 2.77, 0.00, 0.0, 0.00, 0.00e-3, 0.00],
        [1017.25, 294.15, 21.79, 6.05e-3, 3.15, -3.75, 7.0, 8.85, 0.25e-3, 0.33],
        [1015.75, 283.15, 11.66, 5.58e-3, 2.57, -2.25, 11.0, 7.24, 0.32e-3, 0.46],
        [1011.75, 272.15, 6.78, 5.39e-3, 1.81, -1.75, 15.0, 5.36, 0.81e-3, 0.74],
        [1013.00, 263.65, 4.11, 4.53e-3, 1.55, -0.50, 14.5, 3.39, 0.62e-3, 0.30],
    ]
)
_DRY_REFRACTIVITY_K_HPA, _WET_REFRACTIVITY_K2_HPA = 77.604, 382_000.0
_GAS_CONSTANT_J_KG_K, _COLUMN_GRAVITY_M_S2, _SURFACE_GRAVITY_M_S2 = 287.054, 9.784, 9.80665
_DAY_S = 86_400
_GPS_EPOCH_DAY_OF_YEAR = 6


def compute_tropospheric_mapping(elevation_deg: FloatArray) -> FloatArray:
    """Return the ratio of slant to zenith delay (RTCA DO-229), valid above 4 degrees of elevation."""
    return 1.001 / np.sqrt(0.002001 + np.sin(np.radians(elevation_deg)) ** 2)


def compute_zenith_tropospheric_delay_m(
    time_gps_s: FloatArray, lat_deg: FloatArray, height_m: FloatArray
) -> FloatArray:
    """Return the hydrostatic plus wet zenith delay of RTCA DO-229, the model that the rating's error budget assumes."""
    day_of_year = time_gps_s / _DAY_S + _GPS_EPOCH_DAY_OF_YEAR  # modulo a year
    season = np.cos(2 * np.pi * (day_of_year - np.where(lat_deg >= 0, 28, 211)) / 365.25)
    climate = np.array([np.interp(np.abs(lat_deg), _LATITUDES_DEG, column) for column in _CLIMATE.T])
    pressure, temperature, vapour, lapse, vapour_lapse = climate[:5] - climate[5:] * season
    gas = _GAS_CONSTANT_J_KG_K
    dry_m = 1e-6 * _DRY_REFRACTIVITY_K_HPA * gas * pressure / _COLUMN_GRAVITY_M_S2
    wet_m = 1e-6 * _WET_REFRACTIVITY_K2_HPA * gas * vapour / temperature
    wet_m /= _COLUMN_GRAVITY_M_S2 * (vapour_lapse + 1) - lapse * gas
    cooling = 1 - lapse * np.clip(height_m, -500, 10_000) / temperature
    exponent = _SURFACE_GRAVITY_M_S2 / (gas * lapse)
    return dry_m * cooling**exponent + wet_m * cooling ** ((vapour_lapse + 1) * exponent - 1)


def compute_klobuchar_delay_m(
    coefficients: FloatArray,
    time_gps_s: FloatArray,
    lat_deg: FloatArray,
    lon_deg: FloatArray,
    azimuth_deg: FloatArray,
    elevation_deg: FloatArray,
) -> FloatArray:
    """Return the ionospheric delay on L1 by the GPS broadcast model (IS-GPS-200, 20.3.3.5.2.5).

    `coefficients` are alpha 0 to 3 and beta 0 to 3. The other arguments broadcast against each other.
    """
    # The interface specification measures angles in semicircles.
    elevation, azimuth_rad = np.maximum(elevation_deg, 0) / 180, np.radians(azimuth_deg)
    earth_angle = 0.0137 / (elevation + 0.11) - 0.022
    pierce_lat = np.clip(lat_deg / 180 + earth_angle * np.cos(azimuth_rad), -0.416, 0.416)
    pierce_lon = lon_deg / 180 + earth_angle * np.sin(azimuth_rad) / np.cos(np.pi * pierce_lat)
    geomagnetic_lat = pierce_lat + 0.064 * np.cos(np.pi * (pierce_lon - 1.617))
    local_time_s = (_DAY_S / 2 * pierce_lon + time_gps_s) % _DAY_S
    amplitude_s = np.maximum(np.polyval(coefficients[3::-1], geomagnetic_lat), 0)
    period_s = np.maximum(np.polyval(coefficients[:3:-1], geomagnetic_lat), 72_000)
    phase = 2 * np.pi * (local_time_s - 50_400) / period_s
    daytime_s = np.where(np.abs(phase) < 1.57, amplitude_s * (1 - phase**2 / 2 + phase**4 / 24), 0)
    obliquity = 1 + 16 * (0.53 - elevation) ** 3
    return SPEED_OF_LIGHT_M_S * obliquity * (5e-9 + daytime_s)
