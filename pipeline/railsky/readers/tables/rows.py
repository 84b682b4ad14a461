"""Reads CSV and whitespace-separated text as spreadsheets, loggers and text editors save it.

A table is a DataFrame of stripped strings, indexed by line number, with its layout in `attrs`. The sibling modules
parse its columns to numbers and times.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from railsky.core.arrays import BoolArray, IntArray
from railsky.core.errors import InputError
from railsky.core.files import read_blocks
from railsky.readers.tables.layout import (
    HEAD_BYTES,
    WHITESPACE,
    TableLayout,
    normalise_column_name,
    read_layout,
    split_line,
    split_name,
)

_TOTAL_LABELS = ("Total", "Totals", "TOTAL", "total", "Sum", "Summe", "Gesamt", "Totaal", "Totale")
_CONTENT_LINE = re.compile(r"(?!```)\W*\w")  # neither a Markdown fence nor only punctuation
_MAX_MALFORMED_PER_BLOCK = 20_000
# Kept in a column's key on request, so that miles are never read as kilometres.
_DISTINGUISHING_UNITS = ("m", "km", "mi", "mile", "miles", "ft", "mph", "ms", "s", "m/s")

Block = tuple[pa.Table, IntArray, dict[int, str]]  # rows, their line numbers, and the malformed lines by number


def read_table(path: Path, known: Collection[str] = (), *, limit_mb: int = 50, logged: bool = False) -> pd.DataFrame:
    """Read all columns of a table. The `known` column names, in any spelling, distinguish the header from titles."""
    keys = set(map(normalise_column_name, known))
    layout = read_layout(path, lambda name: normalise_column_name(name) in keys, limit_mb)
    return read_rows(layout, layout.names, limit_mb, logged)


def read_rows(layout: TableLayout, names: Sequence[str], limit_mb: int, logged: bool) -> pd.DataFrame:
    """Read the first column and those in `names`, skipping empty rows, totals and repeated headers.

    Rows typed by a user may omit trailing empty cells. If `logged`, the file was written by a program, so a row of the
    wrong length or a possibly truncated last line is dropped and recorded as damaged.
    """
    names = [name for name in layout.names if name in names or name == layout.names[0]]  # "Total" is in the first
    parts, damaged, first_line, block = [], list[int](), layout.first_line, b""
    for block in read_line_blocks(layout, limit_mb):
        split = _split_at_whitespace if layout.separator == WHITESPACE else _split_at_separator
        rows, lines, malformed = split(block, layout, names, first_line)
        first_line += len(lines) + len(malformed)
        parts.append(_build_frame(rows, lines))
        malformed = {line: text for line, text in malformed.items() if _CONTENT_LINE.match(text)}
        if logged:
            damaged += malformed
        elif malformed:
            parts[-1] = pd.concat([parts[-1], _pad_short_rows(malformed, layout)[names]]).sort_index()
    table = pd.concat(parts) if parts else pd.DataFrame(columns=names, dtype="str")
    ends_in_last_cell = len(table) and table.index[-1] == first_line - 1 and not block[-1:].isspace()
    if logged and ends_in_last_cell and layout.names[-1] in names and _may_be_truncated(table[layout.names[-1]]):
        damaged.append(first_line - 1)
        table = table.iloc[:-1]
    return attach_layout(_drop_filler_rows(table, layout), layout, damaged)


def attach_layout(table: pd.DataFrame, layout: TableLayout, damaged: list[int]) -> pd.DataFrame:
    """Store `layout` and the numbers of the `damaged` lines in `table.attrs`, and return `table`."""
    table.attrs = {"layout": layout, "damaged": np.array(damaged, int)}
    return table


def get_layout(table: pd.DataFrame) -> TableLayout:
    """Return the layout of the file that `table` was read from."""
    return table.attrs["layout"]


def get_damaged_lines(table: pd.DataFrame) -> IntArray:
    """Return the numbers of the lines that were dropped from `table` as damaged."""
    return table.attrs["damaged"]


def get_unit(table: pd.DataFrame, name: str) -> str:
    """Return the lower-case unit of the column `name`, from its name or the unit row; "" if unspecified."""
    layout = get_layout(table)
    return layout.units[layout.names.index(name)]


def find_column(table: pd.DataFrame, *spellings: str, keep_unit: bool = False, path: Path | None = None) -> str | None:
    """Return the column that matches the earliest of `spellings`, ignoring case and punctuation, or None.

    Units are ignored too, unless `keep_unit` makes those of length, time and speed part of the name. Matching columns
    with different values raise an `InputError`, which names `path` if the table has no layout (a GIS layer).
    """
    layout = table.attrs.get("layout")
    units = dict(zip(layout.names, layout.units, strict=True)) if layout else {}
    keys = {name: _build_key(name, units.get(name, ""), keep_unit) for name in map(str, table.columns)}
    for spelling in spellings:
        names = [name for name, key in keys.items() if key == _build_key(spelling, "", keep_unit)]
        if any(not table[name].equals(table[names[0]]) for name in names[1:]):
            cause = f'has columns "{names[0]}" and "{names[1]}", which differ.'
            raise InputError(path or get_layout(table).path, cause, "Remove or rename one of them.")
        if names:
            return names[0]
    return None


def _build_key(name: str, stated_unit: str, keep_unit: bool) -> str:
    key, unit = split_name(name)
    unit = re.sub(r"^met(re|er)s?$", "m", stated_unit or unit)
    is_redundant = unit == "km" and ("km" in key or key.startswith("kilomet") or key in ("pk", "kp"))
    return key + unit if keep_unit and unit in _DISTINGUISHING_UNITS and not is_redundant else key


def get_cells(table: pd.DataFrame, name: str) -> pa.ChunkedArray:
    """Return the column `name` as Arrow strings, without copying it."""
    cells = pa.array(table[name].array, pa.large_string())
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


class CellError(InputError):
    """An error for the first invalid cell of `column`. `is_invalid` marks all cells that have the same `problem`."""

    def __init__(self, error: InputError, column: str, is_invalid: BoolArray, problem: str) -> None:
        super().__init__(error.source, error.cause, error.fix)
        self.column, self.is_invalid, self.problem = column, is_invalid, problem
        self.args = (error, column, is_invalid, problem)


def create_cell_error(table: pd.DataFrame, name: str, row: int, problem: str, fix: str) -> InputError:
    """Create the error for one cell. `row` is a position from 0, and `problem` continues the clause "which ..."."""
    row_label = f"{table.index.name or 'line'} {table.index[row]}"
    cause = f'{row_label}, column "{name}", has {table[name].iloc[row][:60]!r}, which {problem}.'
    return InputError(get_layout(table).path, cause, fix)


def reject_cells(table: pd.DataFrame, name: str, is_invalid: BoolArray, problem: str, fix: str) -> None:
    """Raise a `CellError` if `is_invalid` is true for any cell of the column `name`."""
    if is_invalid.any():
        first_error = create_cell_error(table, name, int(is_invalid.argmax()), problem, fix)
        raise CellError(first_error, name, is_invalid, problem)


def read_line_blocks(layout: TableLayout, limit_mb: int) -> Iterator[bytes]:
    """Yield the data lines as valid UTF-8, in blocks that end at a line boundary."""
    remainder, skip_count = b"", layout.first_line - 1
    for block in read_blocks(layout.path, limit_mb):
        block = remainder + block
        if skip_count:
            pieces = re.split(rb"\r\n|\r|\n", block, maxsplit=skip_count)
            block, skip_count = pieces[-1] if len(pieces) > skip_count else b"", 0
        end = (block.rfind(b"\n") + 1) or (block.rfind(b"\r") + 1)
        block, remainder = block[:end], block[end:]
        if len(remainder) > HEAD_BYTES:
            raise InputError(layout.path, "has a line too long to be a table's row.", "Export or copy it again.")
        if block:
            yield _sanitise_utf8(block)
    if remainder := _sanitise_utf8(remainder):
        yield remainder


def _sanitise_utf8(block: bytes) -> bytes:
    return block if block.isascii() else block.decode("utf-8-sig", errors="replace").encode()


def _split_at_separator(block: bytes, layout: TableLayout, names: list[str], first_line: int) -> Block:
    malformed: dict[int, str] = {}

    def record_malformed(row: csv.InvalidRow) -> str:
        malformed[first_line + row.number - 1] = row.text
        return "skip" if len(malformed) < _MAX_MALFORMED_PER_BLOCK else "error"

    if b' "' in block:  # Arrow recognises a quote only directly after the separator
        block = re.sub(rb'(?<=[%b]) +"' % layout.separator.encode(), b'"', block)
    try:
        rows = csv.read_csv(
            pa.py_buffer(block if block[-1:] in b"\r\n" else block + b"\n"),
            csv.ReadOptions(column_names=layout.names, use_threads=False, block_size=len(block) + 2),
            csv.ParseOptions(
                delimiter=layout.separator, ignore_empty_lines=False, invalid_row_handler=record_malformed
            ),
            csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise _create_width_error(layout, min(malformed, default=first_line)) from error
    lines = np.delete(first_line + np.arange(len(rows) + len(malformed)), np.array(list(malformed), int) - first_line)
    if not block.isascii() or any(blank in block for blank in (b" ", b"\t", b"\0")):
        rows = pa.table([pc.utf8_trim(cells, " \t\0\u00a0") for cells in rows.columns], names)
    return rows, lines, malformed


def _split_at_whitespace(block: bytes, layout: TableLayout, names: list[str], first_line: int) -> Block:
    texts = pc.ascii_trim_whitespace(pa.array(block.splitlines(), pa.large_string()))
    fields = pc.ascii_split_whitespace(texts)
    is_complete = pc.list_value_length(fields).to_numpy() == sum(layout.spans)
    starts, values = fields.offsets.to_numpy()[:-1][is_complete], fields.values
    extents = dict(zip(layout.names, zip(accumulate(layout.spans, initial=0), layout.spans, strict=False), strict=True))
    columns = []
    for first_field, span in map(extents.__getitem__, names):
        parts = [values.take(starts + first_field + offset) for offset in range(span)]
        columns.append(pc.binary_join_element_wise(*parts, pa.scalar(" ", values.type)) if span > 1 else parts[0])
    malformed = {first_line + int(row): texts[int(row)].as_py() for row in np.flatnonzero(~is_complete)}
    return pa.table(columns, names), first_line + np.flatnonzero(is_complete), malformed


def _build_frame(rows: pa.Table, lines: IntArray) -> pd.DataFrame:
    return rows.to_pandas().set_axis(pd.Index(lines, name="line"))


def _pad_short_rows(malformed: dict[int, str], layout: TableLayout) -> pd.DataFrame:
    rows, width = {}, len(layout.names)
    for line, text in malformed.items():
        cells = split_line(text, layout.separator)
        if text.startswith("#") and len(cells) == 1:
            continue
        if any(cells[width:]) or layout.separator == WHITESPACE:
            raise _create_width_error(layout, line)
        rows[line] = (cells + [""] * width)[:width]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), int, name="line"), layout.names, "str")


def _create_width_error(layout: TableLayout, line: int) -> InputError:
    cause = f"line {line} does not have the {len(layout.names)} cells of the header."
    return InputError(layout.path, cause, 'Fix that line. A value that contains the separator needs "quotes".')


def _may_be_truncated(cells: pd.Series) -> bool:
    """Return whether the last cell has fewer decimals than a preceding one, which suggests truncation."""
    *above, last = [("." in cell, len(cell.rpartition(".")[2])) for cell in cells.iloc[-200:].str.replace(",", ".")]
    return len(above) < 2 or last < max(above)


def _drop_filler_rows(table: pd.DataFrame, layout: TableLayout) -> pd.DataFrame:
    first = table.columns[0]
    candidates = table.iloc[np.flatnonzero(table[first].isin(["", first]))]
    is_filler = (candidates == "").all(axis=1) | (candidates == candidates.columns).all(axis=1)
    lines = list(candidates.index[is_filler])
    last = table.index.difference(lines)[-1:] if lines else table.index[-1:]
    if len(last) and next(filter(None, table.loc[last[0]]), "").rstrip(":") in _TOTAL_LABELS:
        lines.append(last[0])
    return table.drop(lines) if lines else table
