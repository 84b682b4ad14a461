"""Parses numeric columns, detecting their decimal mark and thousands separator."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from railsky.core.arrays import BoolArray, FloatArray
from railsky.readers.tables.layout import GROUP_SEPARATORS, build_decimal_pattern
from railsky.readers.tables.rows import create_cell_error, get_cells, get_layout, reject_cells

_MISSING_VALUES = ["", "-", "nan", "-nan", "na", "n/a", "#n/a", "#nv", "nat", "null", "none"]


def parse_numbers(table: pd.DataFrame, name: str) -> FloatArray:
    """Parse the column `name` to finite floats, shape (row,), with NaN for missing values such as "" or "n/a".

    Any other cell, or an ambiguous decimal mark, raises an `InputError` that names its line.
    """
    values = _parse_plain_numbers(get_cells(table, name), get_layout(table).decimal_marks)
    values = _parse_localised_numbers(table, name) if values is None else values
    reject_cells(table, name, np.isinf(values), "is not a finite number", "Correct or empty that cell.")
    return values


def is_empty(cells: pa.ChunkedArray) -> BoolArray:
    """Return whether each cell is empty or a missing-value marker such as "n/a"."""
    return np.asarray(pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING_VALUES, cells.type)))


def match_pattern(cells: pa.ChunkedArray, pattern: str) -> BoolArray:
    """Return whether each cell contains a match of the RE2 expression `pattern`."""
    return np.asarray(pc.match_substring_regex(cells, pattern))


def _cast_to_float(cells: pa.ChunkedArray) -> FloatArray:
    return np.require(cells.cast(pa.float64()).to_numpy(), requirements="W")


def _parse_plain_numbers(cells: pa.ChunkedArray, marks: str) -> FloatArray | None:
    """Fast path for numbers without grouping or Unicode signs. Return None if it does not apply."""
    if "," in marks:
        if marks != "," or pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        return _cast_to_float(cells)
    with suppress(pa.ArrowInvalid):
        return _cast_to_float(pc.if_else(is_empty(cells), None, cells))
    return None


def _parse_localised_numbers(table: pd.DataFrame, name: str) -> FloatArray:
    cells = pc.replace_substring_regex(pc.utf8_normalize(get_cells(table, name), "NFKC"), "^[−–]", "-")
    is_missing = is_empty(cells)
    mark = _infer_decimal_mark(table, name, cells)
    group_separators = GROUP_SEPARATORS + ("," if mark == "." else ".")
    integer_part = rf"(\d+|[1-9]\d?\d?([{group_separators}]\d{{3}})+)"
    is_number = match_pattern(cells, rf"^[-+]?({integer_part}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d{{1,3}})?$")
    fix = f"Write it as a plain number, like -12{mark}5, or empty the cell."
    reject_cells(table, name, ~is_missing & ~is_number, "is not a number", fix)
    cells = pc.replace_substring(pc.replace_substring_regex(cells, f"[{group_separators}]", ""), mark, ".")
    return _cast_to_float(pc.if_else(is_missing, None, cells))


def _infer_decimal_mark(table: pd.DataFrame, name: str, cells: pa.ChunkedArray) -> str:
    """Infer the decimal mark from the column's unambiguous cells, or else from the rest of the table."""
    layout = get_layout(table)
    evidence_counts = {mark: int(match_pattern(cells, build_decimal_pattern(mark)).sum()) for mark in ".,"}
    if any(evidence_counts.values()):
        return max(evidence_counts, key=evidence_counts.__getitem__)
    is_ambiguous = match_pattern(cells, r"^[-+]?\d{1,3}[.,]\d{3}$")
    has_comma = is_ambiguous & match_pattern(cells, ",")
    has_point = is_ambiguous & ~has_comma
    if not layout.decimal_marks and not has_comma.any():
        return "."
    if not layout.decimal_marks and layout.separator == ";" and not has_point.any():
        return ","  # spreadsheets separate by semicolons in locales with a decimal comma
    # Beside decimal points, "12,345" is a grouped integer only in a comma-separated file, where it was quoted.
    allows_grouping = layout.separator == "," or not has_comma.any()
    if layout.decimal_marks == "," or (layout.decimal_marks == "." and allows_grouping):
        return layout.decimal_marks
    if not is_ambiguous.any():
        return "."
    fix = "Save the numbers without thousands separators, and with a decimal point throughout."
    row = int((has_comma if has_comma.any() else is_ambiguous).argmax())
    raise create_cell_error(table, name, row, "may have a decimal mark or a thousands separator", fix)
