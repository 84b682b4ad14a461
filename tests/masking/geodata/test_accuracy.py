import geodata_accuracy


def test_masks_agree_with_photographs_in_davos(shared, tmp_path):
    on_seen_pixels, _ = geodata_accuracy.measure_davos_agreement(shared / "data/geodata", tmp_path)
    assert on_seen_pixels >= 0.9


def test_sky_view_factor_correlates_with_umep_in_athens(shared):
    assert geodata_accuracy.measure_athens_correlation(shared / "data/geodata") >= 0.99


def test_line_of_sight_agrees_with_a_receiver_in_hong_kong(shared, tmp_path):
    assert geodata_accuracy.measure_hong_kong_agreement(shared / "data/geodata", tmp_path) >= 0.79


def test_scanned_random_line_is_never_wrongly_suitable(tmp_path):
    exports = [{"density": 10}, {"density": 1}, {"density": 4, "as_surface_model": True}]
    wrong_m, _, suitable_m, found_m = geodata_accuracy.score_random_line(6, tmp_path, exports, 300).T
    assert not wrong_m.any()
    assert found_m[0] >= 0.9 * suitable_m[0] > 0
