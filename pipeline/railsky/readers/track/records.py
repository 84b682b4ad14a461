"""Column lookup and cell parsing for CSV files and GIS layers alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from railsky.core.arrays import BoolArray, FloatArray
from railsky.core.errors import InputError
from railsky.readers.tables.numbers import parse_numbers
from railsky.readers.tables.rows import CellError, create_cell_error, find_column, get_layout, read_table

# Column name aliases, by priority. Case and punctuation are ignored, and "from_km" also matches "From (km)".
TRACK = ("track_id", "track", "track_name", "track_ref", "track_no", "track_number", "netelement_id", "gleis", "voie",
         "spoor")  # fmt: skip
LINE = ("line_id", "line", "line_name", "line_ref", "line_no", "line_number", "route", "elr", "strecke", "strecke_nr",
        "code_ligne", "ligne", "lijn")  # fmt: skip
KM = ("km", "kilometre", "kilometer", "kilometrage", "at_km", "chainage_km", "position_km", "location_km", "pk", "kp")
KM_FROM = ("km_from", "from_km", "km_start", "start_km", "km_begin", "begin_km", "km_von", "von_km", "pk_debut", "pkd")
KM_TO = ("km_to", "to_km", "km_end", "end_km", "km_bis", "bis_km", "pk_fin", "pkf")
LATITUDE = ("lat_deg", "lat", "latitude")
LONGITUDE = ("lon_deg", "lon", "longitude", "long", "lng")

KM_PER_MILE = 1.609344
_KM_PLUS_METRES = r"^(-?\d+(?:[.,]\d+)?)\s*\+\s*(\d+(?:[.,]\d+)?)$"


@dataclass(frozen=True, eq=False)
class Records:
    """The rows of a CSV file or a GIS layer, with their source for error messages."""

    path: Path
    table: pd.DataFrame
    geometry: NDArray[np.object_] | None = None  # in longitude and latitude; None for a table without
    layer: str = ""
    notes: tuple[str, ...] = ()  # diagnostics about skipped content
    datum_accuracy_m: float = 0.0  # of the transformation that gave `geometry`

    @classmethod
    def from_csv(cls, path: Path, known: Sequence[str]) -> Records:
        """Read a CSV file. The column names in `known` identify the header row."""
        return cls(path, read_table(path, known=[*known, "from", "to", "chainage", "position"]))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def _is_csv(self) -> bool:
        return "layout" in self.table.attrs

    def find_column(self, *aliases: str) -> str | None:
        """Return the column that matches the earliest of `aliases`, or None. A length's unit is part of its name."""
        return find_column(self.table, *aliases, keep_unit=True, path=self.path)

    def create_missing_error(self, subject: str, fix: str) -> InputError:
        """Return an error that states that `subject` is missing, and lists the columns."""
        has_names = not self._is_csv or get_layout(self.table).has_names
        names = ", ".join(map(str, self.table.columns[:30])) if has_names else ""
        prefix = f'layer "{self.layer}" ' if self.layer else ""
        return InputError(self.path, f"{prefix}has no {subject}. Its columns are: {names or 'unnamed'}.", fix)

    def create_cell_error(self, name: str, invalid: BoolArray, cause: str, fix: str) -> InputError:
        """Return an error for the first `invalid` cell of column `name`. `cause` follows the word "which"."""
        row = int(np.argmax(invalid))
        if self._is_csv:
            return CellError(create_cell_error(self.table, name, row, cause, fix), name, invalid, cause)
        return InputError(
            self.path,
            f'{self.describe_row(row)}, "{name}", has {self.get_texts(name)[row][:60]!r}, which {cause}.',
            fix,
        )

    def parse_valid_cells[Result](self, parse: Callable[[Records], Result]) -> tuple[Result, NDArray[np.object_]]:
        """Return `parse` of a CSV file with its invalid cells emptied, and each row's problem ("" if it has none).

        Raises the first error if no row is valid.
        """
        records, problems, errors = self, np.full(len(self), "", object), []
        while True:
            try:
                return parse(records), problems
            except CellError as error:
                errors.append(error)
                for row, text in zip(
                    *np.nonzero(error.is_invalid), self.get_texts(error.column)[error.is_invalid], strict=True
                ):
                    problems[row] = f'column "{error.column}" has {text[:60]!r}, which {error.problem}. {error.fix}'
                if all(problems):
                    raise errors[0] from None
                emptied = records.table[error.column].mask(error.is_invalid, "")
                records = replace(records, table=records.table.assign(**{error.column: emptied}))

    def describe_row(self, row: int) -> str:
        """Return the file line or the feature number of row index `row`, for messages."""
        if self._is_csv:
            return f"line {self.table.index[row]}"
        return f"feature {self.table.index[row] + 1}" + (f' of layer "{self.layer}"' if self.layer else "")

    def get_texts(self, name: str | None) -> NDArray[np.object_]:
        """Return the stripped, NFC-normalised cells; "" for an empty cell or if `name` is None."""
        if name is None:
            return np.full(len(self), "", object)
        column = self.table[name]
        cells = column.astype("str").fillna("").str.strip().str.normalize("NFC")
        if pd.api.types.is_float_dtype(column):  # pandas converts an integer column with nulls to float
            cells = cells.str.removesuffix(".0")
        return cells.to_numpy(dtype=object)

    def find_texts(self, *aliases: str) -> NDArray[np.object_]:
        """Return `get_texts` of the column that matches `aliases`."""
        return self.get_texts(self.find_column(*aliases))

    def parse_numbers(self, name: str | None, ignored: BoolArray | None = None) -> FloatArray:
        """Return the cells as floats; NaN for an empty or `ignored` cell, or if `name` is None."""
        if name is None:
            return np.full(len(self), np.nan)
        cells = pd.Series(self.get_texts(name), self.table.index, dtype="str")
        cells = cells if ignored is None else cells.mask(ignored, "")
        if self._is_csv:
            return parse_numbers(self.table.assign(**{name: cells}), name)
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").to_numpy(dtype=float)
        if (invalid := ~np.isfinite(values) & (cells != "").to_numpy()).any():
            raise self.create_cell_error(name, invalid, "is not a number", "Correct or empty it.")
        return values

    def parse_kilometres(self, name: str | None) -> FloatArray:
        """Return the cells in kilometres, accepting chainage notation: 12+345 is 12 km and 345 m."""
        parts = pd.Series(self.get_texts(name), dtype="str").str.extract(_KM_PLUS_METRES)
        km, metres = (parts[part].str.replace(",", ".").astype(float).to_numpy() for part in (0, 1))
        with_metres = np.isfinite(km)
        return np.where(with_metres, km + np.copysign(metres, km) / 1000, self.parse_numbers(name, ignored=with_metres))

    def parse_choices[Choice: str](
        self, name: str | None, choices: Mapping[Choice, Sequence[str]], default: Choice
    ) -> NDArray[np.object_]:
        """Return each cell's key in `choices`, which maps keys to their aliases; `default` for an empty cell."""
        lookup = {alias: choice for choice, aliases in choices.items() for alias in (choice, *aliases)}
        texts = self.get_texts(name)
        found = np.array([lookup.get(text.casefold(), default) for text in texts], object)
        if (
            name is not None
            and (invalid := np.array([text.casefold() not in lookup for text in texts], bool) & (texts != "")).any()
        ):
            raise self.create_cell_error(name, invalid, "is not a valid value", f"Write one of: {', '.join(choices)}.")
        return found
