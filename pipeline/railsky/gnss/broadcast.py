"""Propagation of broadcast ephemerides, as specified by the ICDs of GPS, Galileo, BeiDou and GLONASS."""

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.gnss.kepler import convert_orbital_to_cartesian, solve_kepler_equation
from railsky.gnss.systems import EARTH_GM_M3_S2, EARTH_J2, EARTH_RATE_RAD_S

# By system: gravitational parameter GM in m^3/s^2, and Earth rotation rate in rad/s.
_CONSTANTS = {
    "G": (EARTH_GM_M3_S2, EARTH_RATE_RAD_S),
    "E": (3.986004418e14, EARTH_RATE_RAD_S),
    "C": (3.986004418e14, 7.292115e-5),
    "R": (3.986004418e14, 7.292115e-5),
}
_GLONASS_RADIUS_M = 6_378_136.0
_GLONASS_STEP_S = 225
_GEO_FRAME_TILT_RAD = np.radians(5)
_MAX_GEO_INCLINATION_RAD = np.radians(15)


def propagate_keplerian(system: str, values: FloatArray, age_s: FloatArray) -> FloatArray:
    """Return ECEF positions in metres, shape (n, 3), at `age_s` (n,) seconds after each reference epoch.

    `values` (n, 18) holds the fields of a RINEX record from its second line on. The first and the last are the rates of
    the semi-major axis and of the mean motion, or 0 for legacy messages.
    """
    axis_rate, crs, delta_n, mean_anomaly, cuc, eccentricity, cus, sqrt_axis = values.T[:8]
    toe_s, cic, node, cis, inclination, crc, perigee, node_rate, inclination_rate, motion_rate = values.T[8:]
    gm, earth_rate = _CONSTANTS[system]
    mean_motion = np.sqrt(gm) / sqrt_axis**3 + delta_n + motion_rate * age_s / 2
    true_anomaly, relative_radius = solve_kepler_equation(mean_anomaly + mean_motion * age_s, eccentricity)
    argument = true_anomaly + perigee
    sine, cosine = np.sin(2 * argument), np.cos(2 * argument)
    position_m = convert_orbital_to_cartesian(
        (sqrt_axis**2 + axis_rate * age_s) * relative_radius + crs * sine + crc * cosine,
        argument + cus * sine + cuc * cosine,
        inclination + inclination_rate * age_s + cis * sine + cic * cosine,
        node + node_rate * age_s - earth_rate * toe_s,
    )
    x, y, z = position_m.T
    if system == "C":
        # GEO elements refer to a tilted frame. They are identified by inclination, because PRNs are reassigned.
        tilt = np.where(np.abs(inclination) < _MAX_GEO_INCLINATION_RAD, _GEO_FRAME_TILT_RAD, 0)
        y, z = y * np.cos(tilt) - z * np.sin(tilt), y * np.sin(tilt) + z * np.cos(tilt)
    sine, cosine = np.sin(earth_rate * age_s), np.cos(earth_rate * age_s)
    return np.stack([x * cosine + y * sine, y * cosine - x * sine, z], axis=-1)


def propagate_glonass(values: FloatArray, age_s: FloatArray) -> FloatArray:
    """Return ECEF positions in metres, shape (n, 3), at `age_s` (n,) by fourth-order Runge-Kutta integration.

    `values` (n, 9) holds position, velocity and lunisolar acceleration in SI units.
    """
    states, accelerations = values.T[:6].copy(), values.T[6:]
    step_counts = np.maximum(np.ceil(np.abs(age_s) / _GLONASS_STEP_S), 1)
    for step_index in range(int(step_counts.max(initial=0))):
        rows = np.flatnonzero(step_counts > step_index)
        state, lunisolar, step_s = states[:, rows], accelerations[:, rows], age_s[rows] / step_counts[rows]
        k1 = _compute_glonass_derivative(state, lunisolar)
        k2 = _compute_glonass_derivative(state + k1 * (step_s / 2), lunisolar)
        k3 = _compute_glonass_derivative(state + k2 * (step_s / 2), lunisolar)
        k4 = _compute_glonass_derivative(state + k3 * step_s, lunisolar)
        states[:, rows] = state + (k1 + 2 * (k2 + k3) + k4) * (step_s / 6)
    return states[:3].T


def _compute_glonass_derivative(state: FloatArray, lunisolar_m_s2: FloatArray) -> FloatArray:
    gm, earth_rate = _CONSTANTS["R"]
    x, y, z, vx, vy, vz = state
    radius_squared = x * x + y * y + z * z
    central = -gm / (radius_squared * np.sqrt(radius_squared))
    j2_term = central * 1.5 * EARTH_J2 * _GLONASS_RADIUS_M**2 / radius_squared
    radial = central + j2_term * (1 - 5 * z * z / radius_squared)
    ax = (radial + earth_rate**2) * x + 2 * earth_rate * vy + lunisolar_m_s2[0]
    ay = (radial + earth_rate**2) * y - 2 * earth_rate * vx + lunisolar_m_s2[1]
    return np.stack([vx, vy, vz, ax, ay, (radial + 2 * j2_term) * z + lunisolar_m_s2[2]])
