"""Writes the tables, the summary and the page of a validation."""

import base64
import json

import numpy as np

from railsky.outputs.files import write_output_file
from railsky.outputs.templating import render_template
from railsky.outputs.validation import charts
from railsky.outputs.validation.result import SOLUTION_PREFIXES, Validation

EPOCHS, BY_ELEVATION, SUMMARY, PAGE = "epochs.csv", "by_elevation.csv", "summary.json", "validation.html"


def write_validation(validation: Validation) -> None:
    """Write all files into `validation.directory`, each atomically."""
    epochs = validation.epochs
    time_utc = np.datetime_as_string(epochs["time_utc"].dt.tz_localize(None).to_numpy(), "ms", "UTC")
    table = epochs.drop(columns="geometry").assign(
        time_utc=time_utc, lat_deg=epochs.geometry.y.round(8), lon_deg=epochs.geometry.x.round(8)
    )
    contents = {
        EPOCHS: table.to_csv(index=False, lineterminator="\n"),
        BY_ELEVATION: validation.by_elevation.to_csv(index=False, lineterminator="\n"),
        SUMMARY: json.dumps(validation.summary, indent=2, allow_nan=False) + "\n",
        PAGE: _render_page(validation),
    }
    for name, content in contents.items():
        with write_output_file(validation.directory / name) as path:
            path.write_text(content, encoding="utf-8")


def _render_page(validation: Validation) -> str:
    summary, alert_limit_m = validation.summary, validation.recipe.solution.alert_limit_m
    regions = {prefix: summary["solutions"][name]["stanford_regions"] for name, prefix in SOLUTION_PREFIXES.items()}
    images = {
        "stanford": charts.draw_stanford_diagrams(validation.epochs, regions, alert_limit_m),
        "time": charts.draw_time_series(validation.epochs, alert_limit_m),
        "elevation": charts.draw_errors_by_elevation(validation.by_elevation),
    }
    return render_template(
        "validation.html",
        survey=validation,  # the base template asks it only whether it is simulated
        summary=summary,
        rows=validation.by_elevation.to_dict("records"),
        start_utc=f"{validation.epochs['time_utc'].iloc[0]:%Y-%m-%d %H:%M:%S} UTC",
        statements=validation.build_statements(),
        images={name: base64.b64encode(png).decode() for name, png in images.items()},
    )
