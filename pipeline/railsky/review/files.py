"""Reading and validation of a review file."""

from pathlib import Path

import numpy as np

from railsky.core.arrays import FloatArray
from railsky.core.errors import ErrorCollector, InputError
from railsky.rating.segments.aggregation import RATINGS
from railsky.readers.tables.times import parse_dates
from railsky.readers.track.records import KM_FROM, KM_TO, LINE, TRACK, Records
from railsky.review.entries import Action, Review, ReviewEntry

_REQUIRED_COLUMNS = ("action", "author", "date", "reason")
_OPTIONAL_COLUMNS = (("run",), LINE, TRACK, ("from_m",), ("to_m",), KM_FROM, KM_TO, ("rating",))
_ACTION_ALIASES = {action: (action.replace("-", " "), action.replace("-", "_")) for action in Action}


def read_review(path: Path) -> Review:
    """Read a CSV review file. The errors of all rows are raised together; a header alone gives an empty review."""
    records = Records.from_csv(path, [*_REQUIRED_COLUMNS, *(name for names in _OPTIONAL_COLUMNS for name in names)])
    required = [records.find_column(name) for name in _REQUIRED_COLUMNS]
    action, author, date, reason = required
    if not (action and author and date and reason):
        missing = ", ".join(name for name, found in zip(_REQUIRED_COLUMNS, required, strict=True) if not found)
        raise records.create_missing_error(f"column {missing}", "Every row needs an action, author, date and reason.")
    if not len(records):
        return Review(path.name, ())
    run, line, track, from_m, to_m, km_from, km_to, rating = (
        records.find_column(*names) for names in _OPTIONAL_COLUMNS
    )
    # A misspelt range column would otherwise extend its entries to a whole run.
    for name in records.table.columns:
        is_known = name in (*required, run, line, track, from_m, to_m, km_from, km_to, rating)
        if (
            not is_known
            and np.all(records.get_texts(from_m) + records.get_texts(km_from) == "")
            and any(records.get_texts(name))
        ):
            fix = "Name a range from_m and to_m, or km_from and km_to; remove any other column."
            raise InputError(path, f'gives no range, and has the unknown column "{name}".', fix)
    for name in (action, author, date, reason):
        if (is_empty := records.get_texts(name) == "").any():
            raise records.create_cell_error(name, is_empty, "is empty", f"Give every row its {name}.")
    dates = parse_dates(records.table, date)
    if np.isnat(dates).any():
        raise records.create_cell_error(date, np.isnat(dates), "is not a date", "Write it as YYYY-MM-DD.")
    columns = (
        records.parse_choices(action, _ACTION_ALIASES, Action.SET_RATING),
        *map(records.get_texts, (run, line, track)),
        _parse_ranges(records, records.parse_numbers(from_m), records.parse_numbers(to_m)),
        _parse_ranges(records, records.parse_kilometres(km_from), records.parse_kilometres(km_to)),
        records.parse_choices(rating, dict.fromkeys(RATINGS, ()), ""),
        records.get_texts(author),
        np.datetime_as_string(dates, "D").tolist(),
        records.get_texts(reason),
        records.table.index.tolist(),
    )
    entries, errors = tuple(ReviewEntry(*row) for row in zip(*columns, strict=True)), ErrorCollector()
    for entry in entries:
        with errors.collect():
            _validate_entry(path, entry)
    errors.raise_if_errors()
    return Review(path.name, tuple(dict.fromkeys(entries)))


def _parse_ranges(records: Records, first: FloatArray, last: FloatArray) -> list[tuple[float, float] | None]:
    if (is_invalid := (np.isnan(first) != np.isnan(last)) | (first == last)).any():
        cause = f"{records.describe_row(int(is_invalid.argmax()))} has a range with one end only, or of zero length."
        raise InputError(records.path, cause, "Give from_m and to_m, or km_from and km_to, with different values.")
    return [None if np.isnan(low) else (low, high) for low, high in np.sort([first, last], axis=0).T.tolist()]


def _validate_entry(path: Path, entry: ReviewEntry) -> None:
    has_range, sets_rating = bool(entry.range_m or entry.range_km), entry.action == Action.SET_RATING
    problems = (
        (entry.range_m and entry.range_km, "has both metres and kilometres", "Give only one of the two ranges."),
        (sets_rating and not entry.rating, "has no rating", f"Give one of: {', '.join(RATINGS)}."),
        (entry.rating and not sets_rating, "has a rating", "Empty that cell, or use set-rating."),
        (sets_rating and not has_range, "has no range", "Give from_m and to_m, or km_from and km_to."),
        (entry.action == Action.ASSIGN_TRACK and not entry.track, "has no track", "Name the track that the run used."),
        (not (has_range or entry.run or entry.track), "has no run, track or range", "Give at least one of them."),
    )
    for applies, cause, fix in problems:
        if applies:
            raise InputError(path, f"line {entry.file_line}, {entry.action}, {cause}.", fix)
