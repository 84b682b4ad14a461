"""Kepler's equation and the rotation out of the orbital plane."""

import numpy as np

from railsky.core.arrays import FloatArray


def solve_kepler_equation(mean_anomaly_rad: FloatArray, eccentricity: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the true anomaly in radians, and the radius divided by the semi-major axis.

    Three Newton iterations converge for an `eccentricity` up to 0.3.
    """
    eccentric_anomaly = mean_anomaly_rad + eccentricity * np.sin(mean_anomaly_rad)
    for _ in range(3):
        residual = eccentric_anomaly - eccentricity * np.sin(eccentric_anomaly) - mean_anomaly_rad
        eccentric_anomaly -= residual / (1 - eccentricity * np.cos(eccentric_anomaly))
    cosine = np.cos(eccentric_anomaly)
    true_anomaly = np.arctan2(np.sqrt(1 - eccentricity**2) * np.sin(eccentric_anomaly), cosine - eccentricity)
    return true_anomaly, 1 - eccentricity * cosine


def convert_orbital_to_cartesian(
    radius_m: FloatArray, latitude_argument_rad: FloatArray, inclination_rad: FloatArray, node_rad: FloatArray
) -> FloatArray:
    """Return positions in metres, shape (..., 3), in the frame in which `node_rad` is measured."""
    x_m, y_m = radius_m * np.cos(latitude_argument_rad), radius_m * np.sin(latitude_argument_rad)
    equatorial_y_m = y_m * np.cos(inclination_rad)
    cosine, sine = np.cos(node_rad), np.sin(node_rad)
    z_m = y_m * np.sin(inclination_rad)
    return np.stack([x_m * cosine - equatorial_y_m * sine, x_m * sine + equatorial_y_m * cosine, z_m], axis=-1)
