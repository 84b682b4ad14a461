"""Non-fatal results of validation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

Outcome = Literal["passed", "no evidence", "skipped", "note"]

REVIEW_CHECK, LAPSED_REVIEW_CHECK = "review", "lapsed review"  # the `check` of the finding for a review entry


@dataclass(frozen=True)
class Finding:
    """The result of one check, shown in the terminal, the report and the `provenance` layer."""

    check: str  # a short name, such as "clock offset"
    outcome: Outcome
    message: str  # complete sentences, written for a planner

    def to_json(self) -> dict[str, str]:
        """Return the stored form. Its keys belong to the store's format and do not follow the field names."""
        return {"check": self.check, "outcome": self.outcome, "message": self.message}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_json`."""
        return cls(stored["check"], stored["outcome"], stored["message"])
