"""Detects the header, separator, column names and units of a table in a text file."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from railsky.core.errors import InputError
from railsky.core.files import read_head

WHITESPACE = " "  # as a separator: any run of whitespace
GROUP_SEPARATORS = " '’\u00a0\u202f"
HEAD_BYTES = 1 << 16
_SEPARATORS = (",", ";", "\t", "|", WHITESPACE)
_MAX_TITLE_LINES = 200
_MAX_COLUMNS = 1000

_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_UNIT_WORDS = r"deg|degs|degrees?|°|rad|radians?|gon|m|metres?|meters?|cm|mm|ft|feet|s|secs?|seconds|ms|us|ns"
_UNIT_SUFFIX = re.compile(r"(?:(?<=\w)[_ ]+|(?<=\w\w) ?/ ?)(deg|degrees|°|rad|radians|gon|m|cm|mm|ft|s|ms|us|ns)$")
_UNIT_CELL = re.compile(rf"[(\[].*[)\]]|{_UNIT_WORDS}|km|weeks?|m/s|km/h|utc|gpst?|%|-*", re.IGNORECASE)
_VALUE = re.compile(r"[-+−]?[.,]?\d[\d.,:/T +\-eEZ]*")
_WORD = re.compile(r"\([^()]*\)|[^\s(]+(?:\([^()]*\))?|\S+")
_NAME_WORD = re.compile(r"[^\s(\[]+(?: ?[(\[][^()\[\]]*[)\]])?|\S+")
_NAME_PHRASE = re.compile(r"\S+(?: \S+)*")

_Splits = dict[str, list[list[str]]]  # the cells of each line, by candidate separator


@dataclass(frozen=True)
class TableLayout:
    """The structure of a text table, inferred from the first lines of its file."""

    path: Path
    separator: str
    names: tuple[str, ...]  # unique; "1", "2" and so on for unnamed columns
    units: tuple[str, ...]  # lower case; "" if unspecified
    spans: tuple[int, ...]  # fields per column: 3 for degrees, minutes and seconds in whitespace-separated text
    first_line: int  # of the data, counted from 1
    title: str  # all lines above the header
    decimal_marks: str  # marks used unambiguously in the first rows: ".", ",", both or neither
    has_names: bool = True

    @classmethod
    def from_names(cls, path: Path, names: Collection[str]) -> Self:
        """Create the layout of rows that another parser extracted: no title, no units, and decimal points."""
        return cls(path, ",", tuple(names), ("",) * len(names), (1,) * len(names), 1, "", ".")


def split_name(name: str) -> tuple[str, str]:
    """Split a column name into normalised key and unit: "GPS TOW (s)" and "gps_tow_s" give ("gpstow", "s")."""
    text = unicodedata.normalize("NFKC", name).casefold().strip()
    units = _BRACKETED.findall(text)
    text = _BRACKETED.sub("", text).strip() or text
    if suffix := _UNIT_SUFFIX.search(text):
        text, units = text[: suffix.start()], [suffix[1], *units]
    return re.sub(r"[\W_]+", "", text), units[-1].strip() if units else ""


def normalise_column_name(name: str) -> str:
    """Return the column name `name` in lower case, without punctuation or unit."""
    return split_name(name)[0]


def split_line(line: str, separator: str) -> list[str]:
    """Split one line into stripped cells, respecting CSV quoting unless `separator` is `WHITESPACE`."""
    if separator == WHITESPACE:
        return line.split()
    cells = next(csv.reader([line[:HEAD_BYTES].replace("\r", " ")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def read_head_lines(path: Path, limit_mb: int) -> list[str]:
    """Return the first complete lines of a UTF-8 text file. Raise `InputError` if it is binary or empty."""
    head = read_head(path, limit_mb, HEAD_BYTES)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xff\xfe", b"\xfe\xff")) or b"\0\0" in head[:64]:
        fix = 'Check that it is the right file. In a spreadsheet, save it as "CSV UTF-8".'
        raise InputError(path, "is not a UTF-8 text file.", fix)
    lines = re.split(r"\r\n|\r|\n", head.decode("utf-8-sig", errors="replace"))
    if len(head) == HEAD_BYTES:
        lines.pop()
    if not any(line.strip() for line in lines):
        raise InputError(path, "is empty." if len(head) < HEAD_BYTES else "is not a table.", "Export it again.")
    return lines[: 2 * _MAX_TITLE_LINES]


def read_layout(path: Path, is_known: Callable[[str], bool], limit_mb: int) -> TableLayout:
    """Detect the layout of the table in `path`.

    The header is the line with the most names that satisfy `is_known`, or else the line above the first row of values.
    """
    lines = read_head_lines(path, limit_mb)
    rows = {separator: [split_line(line, separator) for line in lines] for separator in _SEPARATORS}
    widths = {separator: _find_modal_width(rows[separator]) for separator in _SEPARATORS}
    named_header = _find_header_by_names(lines, rows, widths, is_known)
    separator, header = named_header or _find_header_by_shape(path, rows, widths)
    cells = rows[separator]
    if header is None:
        first = _find_first_value_row(cells, widths[separator])
        names, units = [""] * len(cells[first]), [""] * len(cells[first])
    else:
        first = header + 1
        has_units = first < len(lines) and _is_unit_row(lines[first], cells[first], separator)
        unit_line, first = (lines[first], first + 1) if has_units else ("", first)
        names, units = _parse_header(lines[header], unit_line, separator, _find_modal_width(cells[first:]))
    body = [row for row in cells[first:] if any(row)]
    if len(names) > _MAX_COLUMNS:
        raise InputError(path, f"has more than {_MAX_COLUMNS} columns.", "Export only the columns that are needed.")
    if separator == WHITESPACE:
        spans = _infer_spans(path, names, units, body)
    else:
        width_counts = Counter(len(row) for row in body if len(row) >= len(names) and not any(row[len(names) :]))
        unnamed_count = max(width_counts, key=width_counts.__getitem__, default=len(names)) - len(names)
        names, units = names + [""] * unnamed_count, units + [""] * unnamed_count
        spans = [1] * len(names)
    title = "\n".join(lines[: first if header is None else header])
    marks = _detect_decimal_marks([cell for row in body for cell in row])
    has_names, names = header is not None, _make_unique(names)
    return TableLayout(path, separator, tuple(names), tuple(units), tuple(spans), first + 1, title, marks, has_names)


def _detect_decimal_marks(cells: Sequence[str]) -> str:
    """Return the decimal marks that `cells` use unambiguously: ".", ",", both or neither."""
    return "".join(mark for mark in ".," if any(map(re.compile(build_decimal_pattern(mark)).match, cells)))


def build_decimal_pattern(mark: str) -> str:
    """Return a regular expression for the numbers in which `mark` cannot be a thousands separator."""
    other = "," if mark == "." else "."
    whole = rf"(0?|\d{{4,}}|\d{{1,3}}([{other}{GROUP_SEPARATORS}]\d{{3}})+)"
    return rf"^[-+−]?({whole}[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}|\d+[eE][-+]?\d+))$"


def _get_width(row: list[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _find_modal_width(rows: list[list[str]]) -> int:
    """Return the most frequent width among the rows of values, as a title may have more lines than the table."""
    value_rows = [row for row in rows if _is_value_row(row)] or [row for row in rows if any(row)]
    counts = Counter(map(_get_width, value_rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _is_value_row(row: list[str]) -> bool:
    return 2 * sum(bool(_VALUE.fullmatch(cell)) for cell in row) >= max(sum(map(bool, row)), 1)


def _find_header_by_names(
    lines: list[str], rows: _Splits, widths: dict[str, int], is_known: Callable[[str], bool]
) -> tuple[str, int] | None:
    ranks = [
        (known_count, _get_width(row) >= widths[separator], -order, -index)
        for order, separator in enumerate(_SEPARATORS)
        for index, row in enumerate(rows[separator][:_MAX_TITLE_LINES])
        if not (separator == WHITESPACE and re.search("[,;|]", lines[index])) and not _is_value_row(row)
        if (known_count := sum(is_known(cell) for cell in set(row) if cell))
    ]
    if not ranks:
        return None
    *_, negated_order, negated_index = max(ranks)
    return _SEPARATORS[-negated_order], -negated_index


def _find_header_by_shape(path: Path, rows: _Splits, widths: dict[str, int]) -> tuple[str, int | None]:
    # Commas rank low, because they may be decimal marks.
    separator = next((mark for mark in ("\t", ";", "|", ",", WHITESPACE) if widths[mark] > 1), ",")
    cells, width = rows[separator], widths[separator]
    first_full = next((index for index, row in enumerate(cells) if _get_width(row) >= max(width, 1)), None)
    if first_full is None:
        raise InputError(path, "has no values.", "Export it again.")
    if not any(map(_is_value_row, cells)):
        return separator, first_full
    above = [index for index in range(_find_first_value_row(cells, width)) if any(cells[index])]
    if len(above) > 1 and all(map(_UNIT_CELL.fullmatch, cells[above[-1]])):
        above.pop()
    return separator, above[-1] if above and _get_width(cells[above[-1]]) >= width else None


def _find_first_value_row(rows: list[list[str]], width: int) -> int:
    return next(index for index, row in enumerate(rows) if _is_value_row(row) and _get_width(row) >= width)


def _is_unit_row(line: str, cells: list[str], separator: str) -> bool:
    cells = [cell for cell in (_WORD.findall(line) if separator == WHITESPACE else cells) if cell]
    units = sum(bool(_UNIT_CELL.fullmatch(cell)) for cell in cells)
    return bool(cells) and 2 * units > len(cells) and not any(map(_VALUE.fullmatch, cells))


def _parse_header(name_line: str, unit_line: str, separator: str, width: int) -> tuple[list[str], list[str]]:
    if separator == WHITESPACE:
        name_line = re.sub(r"^\s*[#%]+", lambda mark: " " * len(mark[0]), name_line)
        words, phrases = list(_NAME_WORD.finditer(name_line)), list(_NAME_PHRASE.finditer(name_line))
        words = phrases if len(words) != width and len(phrases) == width else words
        names, units = [word[0] for word in words], _WORD.findall(unit_line)
        if len(units) != len(names):  # some columns have no unit, so match by horizontal overlap
            units = [""] * len(names)
            for unit in _WORD.finditer(unit_line):
                overlaps = [min(word.end(), unit.end()) - max(word.start(), unit.start()) for word in words]
                units[overlaps.index(max(overlaps))] = unit[0]
    else:
        names, units = split_line(name_line, separator), split_line(unit_line, separator)
        names = names[: _get_width(names)]
        units = (units + [""] * len(names))[: len(names)]
    units = [unit.strip("()[]- ").casefold() for unit in units]
    return names, [unit or split_name(name)[1] for name, unit in zip(names, units, strict=True)]


def _infer_spans(path: Path, names: list[str], units: list[str], body: list[list[str]]) -> list[int]:
    width = _find_modal_width(body)
    if width in (0, len(names)):
        return [1] * len(names)
    row = next(row for row in body if len(row) == width)
    spans: list[int] = []
    for unit in units:
        is_date_and_clock = re.match(r"\d+[-/.]\d+[-/.]\d+ \d+:", " ".join(row[sum(spans) :]))
        spans.append(3 if re.search(r"d m s|d'\"", unit) else 2 if unit.endswith("d m") or is_date_and_clock else 1)
    if sum(spans) != width:  # the date has its own column name
        spans = [1 if span == 2 and not unit.endswith("d m") else span for span, unit in zip(spans, units, strict=True)]
    if sum(spans) != width:
        cause = f"has {len(names)} column names but {width} values in a row, so they cannot be paired."
        raise InputError(path, cause, "Export it with commas between the columns, or give each column one name.")
    return spans


def _make_unique(names: list[str]) -> list[str]:
    unique: dict[str, None] = {}
    for column_number, name in enumerate(names, 1):
        name = name or str(column_number)
        while name in unique:
            name += f" [{column_number}]"
        unique[name] = None
    return list(unique)
