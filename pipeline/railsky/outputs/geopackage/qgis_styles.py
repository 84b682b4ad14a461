"""The default QGIS style of each layer, as QML."""

from railsky.outputs.layers import Column, Layer
from railsky.outputs.result import Survey
from railsky.outputs.statements import list_geodata_runs
from railsky.outputs.summary import summarise_survey
from railsky.outputs.templating import render_template


def render_qgis_style(survey: Survey, layer: Layer, columns: list[Column]) -> str:
    """Return the QML document for `layer`, with an alias for each of `columns`."""
    return render_template(
        f"qgis/{layer.name}.qml",
        layer=layer,
        columns=columns,
        limits=survey.recipe.segments,
        summary=summarise_survey(survey),
        has_geodata=bool(list_geodata_runs(survey)),
        label_suffix=" (simulated)" if survey.simulated else "",
    )
