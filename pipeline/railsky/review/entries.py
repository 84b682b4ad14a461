"""The entries of a review, and their stored form."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any


class Action(StrEnum):
    """What an entry does."""

    SET_RATING = "set-rating"
    REJECT_FRAMES = "reject-frames"
    ASSIGN_TRACK = "assign-track"


@dataclass(frozen=True)
class ReviewEntry:
    """One row of a review file. Entries with equal content are equal, whichever line they are on."""

    action: Action
    run: str  # "" where not given, as for `line`, `track` and `rating`
    line: str
    track: str
    range_m: tuple[float, float] | None  # sorted
    range_km: tuple[float, float] | None
    rating: str
    author: str
    date: str  # ISO 8601
    reason: str
    file_line: int = field(compare=False)
    # The store groups of the runs that the author can have seen; None until the entry is first applied.
    seen_groups: tuple[str, ...] | None = field(default=None, compare=False)

    def format_subject(self) -> str:
        """Format the run, track and range."""
        parts = [f"{label} {name}" for label in ("run", "line", "track") if (name := getattr(self, label))]
        if self.range_km:
            parts.append("km {:.3f} to {:.3f}".format(*self.range_km))
        elif self.range_m:
            parts.append("{:.10g} to {:.10g} m".format(*self.range_m))
        return ", ".join(parts)

    def format_signature(self) -> str:
        """Format the author, date and reason."""
        return f"{self.author}, {self.date}: {self.reason}"


@dataclass(frozen=True)
class Review:
    """The entries of the review file named `file_name`."""

    file_name: str
    entries: tuple[ReviewEntry, ...]

    def record_seen_runs(self, start_dates: Mapping[str, str], stored: Review | None) -> Review:
        """Return the review with `seen_groups` set on every entry.

        An entry that is also in `stored` keeps its record, so that giving a file again does not renew it. Any other
        entry gets those of `start_dates` (ISO 8601, by store group) that are not after its own date.
        """
        recorded = {entry: entry.seen_groups for entry in (stored.entries if stored else ())}

        def record_entry(entry: ReviewEntry) -> ReviewEntry:
            groups = tuple(group for group, date in start_dates.items() if date <= entry.date)
            return replace(entry, seen_groups=recorded.get(entry, groups))

        return replace(self, entries=tuple(map(record_entry, self.entries)))

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. The field names belong to the store's format."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Review:
        """Invert `to_json`."""
        entries = []
        for fields in stored["entries"]:
            values: dict[str, Any] = {
                key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
            }
            values["action"] = Action(values["action"])
            entries.append(ReviewEntry(**values))
        return cls(stored["file_name"], tuple(entries))
