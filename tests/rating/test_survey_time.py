import numpy as np

from railsky.config.recipe import load_recipe
from railsky.rating.survey_time import SatelliteSamples, classify_line_of_sight


def test_line_of_sight_counts_only_selected_satellites_above_the_elevation_mask():
    cases = {  # elevation in degrees, sky probability, LOS, NLOS
        "G01": (45, 0.51, True, False),
        "G02": (45, 0.5, False, True),
        "E01": (45, np.nan, False, True),
        "E02": (10, 1.0, False, False),
        "E03": (np.nan, np.nan, False, False),
        "R01": (45, 1.0, False, False),
    }
    elevation_deg, probability, *expected = np.array(list(cases.values())).T[:, None]
    samples = SatelliteSamples(list(cases), np.zeros_like(elevation_deg), elevation_deg, probability)
    np.testing.assert_array_equal(classify_line_of_sight(samples, load_recipe().satellites), expected)
