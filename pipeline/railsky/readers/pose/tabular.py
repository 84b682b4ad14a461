"""Reads tabular pose logs: CSV, spreadsheet exports and whitespace-separated text such as Inertial Explorer's."""

from typing import Any

import numpy as np
import pandas as pd

from railsky.config.pose import PoseConfig
from railsky.core.errors import InputError
from railsky.readers.pose.attitude import read_attitude
from railsky.readers.pose.cleaning import report_damaged_lines
from railsky.readers.pose.columns import Columns, is_pose_name, select_columns
from railsky.readers.pose.coordinates import Coordinates, parse_crs, read_coordinates, read_lengths_m
from railsky.readers.pose.quality import (
    Codes,
    find_unconverged_rows,
    read_attitude_sigmas_deg,
    read_fixes,
    read_position_sigma_m,
)
from railsky.readers.pose.times import read_times_gps_s
from railsky.readers.pose.unread_columns import ColumnCategory, find_unresolved_columns, reject_unresolved_columns
from railsky.readers.tables.layout import TableLayout, normalise_column_name, read_layout
from railsky.readers.tables.numbers import parse_numbers
from railsky.readers.tables.rows import get_damaged_lines, read_rows
from railsky.trajectory.pose_log import POSE_LIMIT_MB, PoseLog

_MIN_DECIMALS = 5  # of a degree: 1.1 m


def read_pose_layout(config: PoseConfig) -> TableLayout:
    """Detect the layout of `config.file`, using the known and the configured column names to find its header."""
    named = {normalise_column_name(name) for name in config.columns.model_dump().values() if isinstance(name, str)}
    return read_layout(
        config.file, lambda name: is_pose_name(name) or normalise_column_name(name) in named, POSE_LIMIT_MB
    )


def read_pose_table(config: PoseConfig, layout: TableLayout | None = None, fix_codes: Codes | None = None) -> PoseLog:
    """Read a table without cleaning its rows. A specific format passes its own `layout` and `fix_codes`."""
    layout, crs = layout or read_pose_layout(config), parse_crs(config)
    columns = select_columns(layout, config, is_projected=crs is not None and crs.is_projected)
    unresolved = find_unresolved_columns(layout, columns, config)
    rows = read_rows(layout, [*columns.values(), *unresolved], POSE_LIMIT_MB, logged=True)
    return parse_pose_rows(rows, columns, config, fix_codes, unresolved)


def parse_pose_rows(
    rows: pd.DataFrame,
    columns: Columns,
    config: PoseConfig,
    fix_codes: Codes | None = None,
    unresolved: dict[str, ColumnCategory] | None = None,
) -> PoseLog:
    """Convert text cells to a log. `unresolved` is the result of `find_unresolved_columns`."""
    damaged = get_damaged_lines(rows)
    notes = report_damaged_lines(config.file, len(rows), len(damaged), f"line {damaged[0]}" if len(damaged) else "")
    if config.ignore_columns:
        notes += (f"{config.file.name}: ignore_columns excludes {', '.join(map(repr, config.ignore_columns))}.",)
    coordinates = read_coordinates(rows, columns, config)
    if "latitude" in columns:
        _reject_whole_degrees(coordinates, columns, config)
        _reject_rounded_coordinates(coordinates, config)
    time_gps_s = read_times_gps_s(rows, columns, config)
    reject_unresolved_columns(rows, unresolved or {}, config)
    fields: dict[str, Any] = read_attitude_sigmas_deg(rows, columns, config)
    fields |= read_attitude(rows, columns, config, coordinates)
    return PoseLog(
        config.file,
        time_gps_s,
        coordinates.lat_deg,
        coordinates.lon_deg,
        read_lengths_m(rows, columns["height"]) if "height" in columns else coordinates.height_m,
        accuracy_m=read_position_sigma_m(rows, columns),
        fix=read_fixes(rows, columns, config, fix_codes),
        notes=notes,
        columns=columns,
        is_unaligned=None if "heading_accuracy_deg" in fields else find_unconverged_rows(rows, columns),
        hdop=parse_numbers(rows, columns["hdop"]) if "hdop" in columns else None,
        **fields,
    )


def _reject_whole_degrees(coordinates: Coordinates, columns: Columns, config: PoseConfig) -> None:
    """Columns of whole degrees are the first parts of sexagesimal angles whose other parts were not read."""
    coordinates_deg = np.stack([coordinates.lat_deg, coordinates.lon_deg])
    if (np.abs(coordinates_deg) > 0).any() and not (coordinates_deg % 1 > 0).any():
        raise InputError(
            config.file,
            f'has only whole degrees in the columns "{columns["latitude"]}" and "{columns["longitude"]}": '
            "degrees, minutes and seconds seem to be in separate columns.",
            "Export decimal degrees or, in space-separated text, add a header line with one name for each angle, "
            "such as latitude(d m s). For RTKLIB, turn Output Header on.",
        )


def _reject_rounded_coordinates(coordinates: Coordinates, config: PoseConfig) -> None:
    """Reject coordinates that a spreadsheet rounded to its displayed decimals, which quantises the path."""
    scaled_deg = np.stack([coordinates.lat_deg[:100_000], coordinates.lon_deg[:100_000]]) * 10 ** (_MIN_DECIMALS - 1)
    scaled_deg = scaled_deg[:, np.isfinite(scaled_deg).all(axis=0) & scaled_deg.any(axis=0)]
    has_moved = np.diff(np.round(scaled_deg)).any(axis=0)
    if (
        np.abs(scaled_deg - np.round(scaled_deg)).max(initial=0) < 1e-6
        and has_moved.sum() >= 5
        and has_moved.mean() < 0.8
    ):
        cause = f"has coordinates with fewer than {_MIN_DECIMALS} decimals, a resolution of 10 m or worse."
        raise InputError(config.file, cause, "Use the original log; a spreadsheet saves only the decimals it shows.")
