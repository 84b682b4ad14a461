from pathlib import Path

from output_samples import build_sample_survey
from railsky.outputs.casting import cast_to_schema


def test_boolean_column_that_an_older_file_lacks_is_false():
    survey = build_sample_survey(Path("out"), length_m=10)
    assert "provisional" not in survey.balises
    assert cast_to_schema(survey).balises.provisional.tolist() == [False, False]
