"""Nominal and real constellations for the multi-day replay, with one set of mean elements per satellite."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from railsky.core.arrays import FloatArray
from railsky.core.hashing import ContentHashable
from railsky.gnss.kepler import convert_orbital_to_cartesian, solve_kepler_equation
from railsky.gnss.systems import EARTH_GM_M3_S2, EARTH_J2, EARTH_RADIUS_M, EARTH_RATE_RAD_S

ELEMENTS = (
    "semi_major_axis_m",
    "eccentricity",
    "inclination_rad",
    "node_longitude_rad",  # Earth-fixed, at elapsed time zero
    "node_drift_rad_s",  # inertial
    "perigee_rad",
    "perigee_drift_rad_s",
    "mean_anomaly_rad",
    "mean_motion_rad_s",
)

# The 24 baseline slots of GPS: per plane, the node's longitude and four arguments of latitude, in degrees.
_GPS_PLANES = {
    188.085: (239.54, 133.20, 343.09, 13.22),
    248.085: (52.37, 144.75, 281.39, 175.79),
    308.085: (83.29, 343.21, 311.08, 212.97),
    8.085: (106.64, 236.86, 6.57, 138.77),
    68.085: (168.46, 274.01, 37.48, 305.10),
    128.085: (210.30, 316.64, 76.62, 106.76),
}
# Galileo is a Walker 24/3/1 pattern.
_GALILEO_PLANES = {
    (215.734 + 120 * plane) % 360: tuple((142.66 + 15 * plane + 45 * slot) % 360 for slot in range(8))
    for plane in range(3)
}
# Semi-major axis in metres, inclination in degrees, drift of the node in rad/s, planes.
_NOMINAL: dict[str, tuple[float, float, float, Mapping[float, tuple[float, ...]]]] = {
    "E": (29_599_800.0, 56.0, -5.58418e-9, _GALILEO_PLANES),
    "G": (26_559_800.0, 55.0, -8.12067e-9, _GPS_PLANES),
}


@dataclass(frozen=True, eq=False)
class Constellation(ContentHashable):
    """Keplerian orbits with secular drift of the node and the argument of perigee."""

    satellites: tuple[str, ...]
    elements: FloatArray  # (satellite, ELEMENTS)

    def compute_positions_ecef_m(self, elapsed_s: ArrayLike) -> FloatArray:
        """Return ECEF positions at `elapsed_s` after the reference epoch, shape (time, satellite, 3)."""
        t_s = np.asarray(elapsed_s, float)[..., None]
        axis_m, eccentricity, inclination, node, node_drift, perigee, perigee_drift, anomaly, motion = self.elements.T
        true_anomaly, relative_radius = solve_kepler_equation(anomaly + motion * t_s, eccentricity)
        argument, node = true_anomaly + perigee + perigee_drift * t_s, node + (node_drift - EARTH_RATE_RAD_S) * t_s
        return convert_orbital_to_cartesian(axis_m * relative_radius, argument, inclination, node)

    def select_systems(self, letters: str) -> Self:
        """Return the satellites whose system letter is in `letters`, such as "GE"."""
        indices = [index for index, name in enumerate(self.satellites) if name[0] in letters]
        return type(self)(tuple(self.satellites[index] for index in indices), self.elements[indices])

    def to_table(self) -> dict[str, list[Any]]:
        """Return the satellites and their elements as JSON-serialisable columns."""
        return {"satellite": list(self.satellites), **dict(zip(ELEMENTS, self.elements.T.tolist(), strict=True))}

    @classmethod
    def from_table(cls, table: Mapping[str, Sequence[Any]]) -> Self:
        """Build a constellation from the output of `to_table`."""
        return cls(tuple(table["satellite"]), np.array([table[name] for name in ELEMENTS], float).T)


def build_nominal_constellation() -> Constellation:
    """Build the 24 Galileo and 24 GPS baseline slots. The ids are slot numbers, not PRNs."""
    satellites, elements = [], []
    for letter, (axis_m, inclination_deg, drift_rad_s, planes) in _NOMINAL.items():
        slots = np.radians([(node, argument) for node, arguments in planes.items() for argument in arguments])
        motion_rad_s = np.sqrt(EARTH_GM_M3_S2 / axis_m**3)
        for slot, (node, argument) in enumerate(slots, 1):
            satellites.append(f"{letter}{slot:02}")
            elements.append([axis_m, 0, np.radians(inclination_deg), node, drift_rad_s, 0, 0, argument, motion_rad_s])
    return Constellation(tuple(satellites), np.array(elements))


def convert_states_to_constellation(
    satellites: Sequence[str], position_ecef_m: FloatArray, velocity_ecef_m_s: FloatArray, elapsed_s: FloatArray
) -> Constellation:
    """Convert one ECEF state vector per satellite to mean elements with first-order J2 secular rates.

    Positions and velocities have shape (satellite, 3). `elapsed_s` is the time of each state after the reference epoch.
    """
    velocity_m_s = velocity_ecef_m_s + np.cross([0, 0, EARTH_RATE_RAD_S], position_ecef_m)
    radius_m = np.linalg.norm(position_ecef_m, axis=-1)
    momentum = np.cross(position_ecef_m, velocity_m_s)
    normal = momentum / np.linalg.norm(momentum, axis=-1, keepdims=True)
    node = np.arctan2(normal[:, 0], -normal[:, 1])
    node_axis = np.stack([np.cos(node), np.sin(node), np.zeros_like(node)], axis=-1)
    transverse_axis = np.cross(normal, node_axis)
    eccentricity_vector = np.cross(velocity_m_s, momentum) / EARTH_GM_M3_S2 - position_ecef_m / radius_m[:, None]
    eccentricity = np.linalg.norm(eccentricity_vector, axis=-1)
    vectors = np.stack([eccentricity_vector, position_ecef_m])
    perigee, argument = np.arctan2((vectors * transverse_axis).sum(-1), (vectors * node_axis).sum(-1))
    axis_ratio = np.sqrt(1 - eccentricity**2)
    eccentric_anomaly = np.arctan2(axis_ratio * np.sin(argument - perigee), eccentricity + np.cos(argument - perigee))
    cos_inclination = np.clip(normal[:, 2], -1, 1)
    sin2_inclination = 1 - cos_inclination**2

    # Remove the short-period J2 term (2 km) from the osculating axis: it would add 1 degree of error in ten days.
    axis_m = 1 / (2 / radius_m - (velocity_m_s**2).sum(-1) / EARTH_GM_M3_S2)
    distance_factor = (axis_m / radius_m) ** 3
    short_period = (distance_factor - axis_ratio**-3) * (1 - 1.5 * sin2_inclination)
    short_period += 1.5 * sin2_inclination * distance_factor * np.cos(2 * argument)
    axis_m = axis_m - EARTH_J2 * EARTH_RADIUS_M**2 / axis_m * short_period
    mean_motion = np.sqrt(EARTH_GM_M3_S2 / axis_m**3)
    j2_rate = 1.5 * EARTH_J2 * (EARTH_RADIUS_M / (axis_m * axis_ratio**2)) ** 2 * mean_motion
    node_drift, perigee_drift = -j2_rate * cos_inclination, j2_rate * (2 - 2.5 * sin2_inclination)
    mean_motion = mean_motion + j2_rate * axis_ratio * (1 - 1.5 * sin2_inclination)
    elements = [
        axis_m,
        eccentricity,
        np.arccos(cos_inclination),
        node - (node_drift - EARTH_RATE_RAD_S) * elapsed_s,
        node_drift,
        perigee - perigee_drift * elapsed_s,
        perigee_drift,
        eccentric_anomaly - eccentricity * np.sin(eccentric_anomaly) - mean_motion * elapsed_s,
        mean_motion,
    ]
    return Constellation(tuple(satellites), np.stack(elements, axis=-1))
