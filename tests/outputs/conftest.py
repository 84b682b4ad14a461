import pytest

from output_samples import SPECIAL_TEXT, build_sample_survey, write_sample_outputs


@pytest.fixture(scope="session")
def plain_survey(tmp_path_factory):
    """One kilometre without a centreline, with its outputs on disk. Tests must not modify it."""
    survey = build_sample_survey(tmp_path_factory.mktemp("plain"), length_m=1000)
    write_sample_outputs(survey)
    return survey


@pytest.fixture(scope="session")
def special_text_survey(tmp_path_factory):
    """Three simulated kilometres on a centreline, with special characters in every user-supplied name."""
    directory = tmp_path_factory.mktemp("special_text_survey") / "it's a $directory"
    survey = build_sample_survey(directory, length_m=3000, name=f"-{SPECIAL_TEXT}", track=SPECIAL_TEXT, simulated=True)
    survey.balises.loc[0, "name"] = SPECIAL_TEXT
    survey.segments.loc[survey.segments.rating == "unsuitable", "reason"] = SPECIAL_TEXT
    write_sample_outputs(survey)
    return survey
