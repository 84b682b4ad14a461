"""The Stanford diagram and the other charts of a validation, as PNG images."""

import io
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from railsky.outputs.palette import RATING_COLOURS, TEXT_COLOUR

_BLUE, _YELLOW, _RED = (RATING_COLOURS[rating] for rating in ("suitable", "marginal", "unsuitable"))
_GREY = "#8f959d"
_SOLUTIONS = {"": "Solution that the rating assumes", "all_tracked_": "All tracked satellites, with fault exclusion"}


def draw_stanford_diagrams(
    epochs: pd.DataFrame, regions: Mapping[str, Mapping[str, int]], alert_limit_m: float
) -> bytes:
    """Plot protection level against absolute error for both solutions. `regions` holds the counts by column prefix."""
    figure = Figure((11, 5.2), layout="constrained")
    limit_m, edge_m = alert_limit_m, 3 * alert_limit_m
    for axes, (prefix, title) in zip(figure.subplots(1, 2), _SOLUTIONS.items(), strict=True):
        areas = {
            "nominal": ("nominal", _BLUE, [(0, 0), (limit_m, limit_m), (0, limit_m)], (0.17, 0.38)),
            "misleading": ("misleading", _YELLOW, [(0, 0), (limit_m, 0), (limit_m, limit_m)], (0.68, 0.15)),
            "hazardously_misleading": (
                "hazardously misleading",
                _RED,
                [(limit_m, 0), (edge_m, 0), (edge_m, limit_m), (limit_m, limit_m)],
                (2, 0.15),
            ),
            "unavailable": (
                "unavailable",
                _GREY,
                [(0, limit_m), (limit_m, limit_m), (edge_m, edge_m), (0, edge_m)],
                (1.5, 2.7),
            ),
            "unavailable_and_misleading": (
                "unavailable\nand misleading",
                _YELLOW,
                [(limit_m, limit_m), (edge_m, limit_m), (edge_m, edge_m)],
                (2.45, 1.3),
            ),
        }
        for name, (label, colour, corners, (x, y)) in areas.items():
            axes.fill(*zip(*corners, strict=True), facecolor=f"{colour}28", edgecolor=_GREY, linewidth=0.6)
            axes.text(x * limit_m, y * limit_m, f"{label}\n{regions[prefix][name]:,}", ha="center", va="center", size=9)
        level_m = epochs[f"{prefix}protection_level_m"].to_numpy()
        points_m = np.stack([epochs[f"{prefix}along_track_error_m"].abs(), level_m])[:, np.isfinite(level_m)]
        # Epochs beyond the axes are drawn on their edge.
        axes.plot(*np.minimum(points_m, edge_m), ".", color=TEXT_COLOUR, markersize=3, alpha=0.5, clip_on=False)
        axes.set(xlim=(0, edge_m), ylim=(0, edge_m), xlabel="Along-track error (m)", ylabel="Protection level (m)")
        axes.set_title(
            f"{title}\n{regions[prefix]['no_protection_level']:,} epochs without a protection level", size=10
        )
    return _encode_png(figure)


def draw_time_series(epochs: pd.DataFrame, alert_limit_m: float) -> bytes:
    """Plot the errors and protection levels of both solutions against time."""
    figure = Figure((11, 4.6), layout="constrained")
    minutes = (epochs["time_utc"] - epochs["time_utc"].iloc[0]).dt.total_seconds() / 60
    for axes, (prefix, title) in zip(figure.subplots(2, sharex=True), _SOLUTIONS.items(), strict=True):
        error_m = epochs[f"{prefix}along_track_error_m"].abs().clip(upper=3 * alert_limit_m)
        is_misleading = epochs[f"{prefix}misleading"]
        axes.axhline(alert_limit_m, color=_GREY, linestyle="--", linewidth=0.8, label="alert limit")
        axes.plot(minutes, epochs[f"{prefix}protection_level_m"], ".", color=_BLUE, ms=2, label="protection level")
        axes.plot(minutes, error_m, ".", color=TEXT_COLOUR, ms=2, label="error")
        axes.plot(minutes[is_misleading], error_m[is_misleading], "x", color=_RED, ms=4, label="misleading")
        axes.set(ylim=(0, 3.05 * alert_limit_m), ylabel="m")
        axes.set_title(title, size=10)
    axes.set_xlabel("Minutes from the first epoch")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False, markerscale=2)
    return _encode_png(figure)


def draw_errors_by_elevation(by_elevation: pd.DataFrame) -> bytes:
    """Plot the measured root mean squares against the model's standard deviations."""
    figure = Figure((11, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    _plot_by_elevation(left, by_elevation, "residual_rms_m", "model_sigma_m", "Range residual")
    _plot_by_elevation(right, by_elevation, "code_minus_carrier_rms_m", "model_multipath_sigma_m", "Code minus carrier")
    return _encode_png(figure)


def _plot_by_elevation(axes: Axes, table: pd.DataFrame, measured: str, modelled: str, title: str) -> None:
    centres_deg = (table["elevation_from_deg"] + table["elevation_to_deg"]) / 2
    axes.plot(table[modelled].groupby(centres_deg).mean(), "--", color=_GREY, label="model")
    for sightline, rows in table.groupby("sightline"):
        colour = _RED if sightline == "NLOS" else _BLUE
        axes.plot(centres_deg[rows.index], rows[measured], "o-", color=colour, label=str(sightline))
    axes.set_yscale("symlog", linthresh=5, linscale=2)
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.set_yticks([tick for tick in (0, 1, 2, 3, 5, 10, 30, 100, 300) if tick <= axes.get_ylim()[1]])
    axes.set(xlim=(0, 90), ylim=(0, None), xlabel="Elevation (°)", ylabel="RMS (m)")
    axes.set_title(title, size=10)
    axes.legend(frameon=False)


def _encode_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130)
    return buffer.getvalue()
