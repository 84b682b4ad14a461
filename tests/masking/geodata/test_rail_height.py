import numpy as np
import pytest

from railsky.masking.geodata.rail_height import SurfaceProfile, derive_rail_height


def create_line(length_m, gradient=0.01):
    metres = np.arange(float(length_m))
    return metres, 100 + gradient * metres


def derive(low_m, high_m=None, is_bare_earth=False):
    noise_m = np.random.default_rng(0).normal(0, 0.05, len(low_m))
    high_m = low_m if high_m is None else high_m
    return derive_rail_height(
        SurfaceProfile(low_m + noise_m, high_m + noise_m, np.full(len(low_m), is_bare_earth)), 0.04
    )[0]


@pytest.mark.parametrize("is_bare_earth", [False, True])
@pytest.mark.parametrize(("from_m", "to_m", "cover_m"), [(500, 512, 7), (100, 1900, 7), (300, 900, 40), (400, 600, 4)])
def test_rail_stays_under_a_flat_cover(from_m, to_m, cover_m, is_bare_earth):
    metres, rail_m = create_line(2000)
    surface_m = rail_m + cover_m * ((from_m <= metres) & (metres < to_m))
    assert derive(surface_m, is_bare_earth=is_bare_earth) == pytest.approx(rail_m, abs=0.3)


def test_rail_is_not_lifted_onto_a_cover_at_the_end_of_the_route():
    metres, rail_m = create_line(1500, gradient=0)
    assert derive(rail_m + 8 * (metres < 1300)) == pytest.approx(rail_m, abs=0.3)


def test_rail_is_not_lifted_onto_streets_over_a_long_tunnel():
    metres, rail_m = create_line(5000, gradient=0)
    city_m = 15 + 12 * (metres % 110 < 40)
    assert derive(rail_m + city_m * ((metres > 500) & (metres < 4500))) == pytest.approx(rail_m, abs=0.3)


def test_rail_passes_through_a_hill_without_portals():
    metres, rail_m = create_line(2000)
    assert derive(rail_m + 60 * np.exp(-(((metres - 1000) / 150) ** 2))) == pytest.approx(rail_m, abs=2.5)


def test_climbing_tunnel_rejoins_the_surface_at_its_exit():
    metres, rail_m = create_line(3000, gradient=0.025)
    assert derive(rail_m + 25 * ((metres > 500) & (metres < 2000))) == pytest.approx(rail_m, abs=0.3)


def test_viaduct_spans_a_valley_in_a_terrain_model():
    metres, rail_m = create_line(1500)
    valley_m = np.clip((150 - abs(metres - 700)) * 0.5, 0, 25)
    assert derive(rail_m - valley_m, is_bare_earth=True) == pytest.approx(rail_m, abs=0.5)


def test_viaduct_deck_is_preferred_to_ground_returns_beneath_it():
    metres, rail_m = create_line(1500)
    assert derive(rail_m - 20 * (abs(metres - 700) < 400), rail_m) == pytest.approx(rail_m, abs=0.3)


def test_rail_is_not_lifted_onto_a_wire():
    _, rail_m = create_line(800)
    assert derive(rail_m, rail_m + 5.5) == pytest.approx(rail_m, abs=0.3)


def test_profile_without_even_ground_gives_no_height():
    assert np.isnan(derive(np.arange(300) * 0.3)).all()
