"""Property: no combination of clock, log rate, attitude, mount, lens and run length gives wrongly suitable track."""

from combined_faults import RUN_ORDER, draw_fault_case, survey_fault_case


def test_combined_faults_give_no_wrongly_suitable_track(tmp_path):
    cases, protected_count = [draw_fault_case(seed) for seed in range(len(RUN_ORDER))], 0
    for index, case in enumerate(cases):
        if surveys := survey_fault_case(case, tmp_path / str(index)):
            bounded, unbounded = surveys
            assert bounded.find_wrongly_suitable_m() == [], case
            protected_count += "suitable" in set(bounded.metres.rating) and bool(unbounded.find_wrongly_suitable_m())
    # Most cases must keep suitable track, and must fail the property when the bounds are ignored.
    assert protected_count > len(cases) / 2
