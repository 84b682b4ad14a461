"""The totals of a survey, shared by the terminal, the GeoPackage and the report."""

from dataclasses import dataclass

from railsky.core.intervals import IntervalSet
from railsky.outputs.result import Survey
from railsky.placement.reasons import BaliseReason

RATINGS = ("suitable", "marginal", "unsuitable", "unknown")


@dataclass(frozen=True)
class Summary:
    """Track lengths and balise counts."""

    rating_km: dict[str, float]  # every rating, best first
    zone_km: dict[str, float]  # length of the balise zones by direction
    any_zone_km: float  # length of the track that is in a zone for at least one direction
    virtual_balise_count: int
    physical_balise_count: int
    resurvey_balise_count: int  # physical balises that are required only because track is unknown
    saved_balise_count: int | None  # against a plan with physical balises only; None if that is not known

    @property
    def total_km(self) -> float:
        return sum(self.rating_km.values())

    def compute_fraction(self, length_km: float) -> float:
        """Return `length_km` as a fraction of the total length, or 0 for an empty survey."""
        return length_km / self.total_km if self.total_km else 0.0


def summarise_survey(survey: Survey) -> Summary:
    """Return the length of each rating and zone direction, and the balise counts."""
    segments, zones, balises = survey.segments, survey.balise_zones, survey.balises
    segment_km, zone_km = ((frame["to_m"] - frame["from_m"]).abs() / 1000 for frame in (segments, zones))
    is_physical = balises["kind"] == "physical"
    is_on_unknown_track = balises["reason"] == BaliseReason.UNKNOWN_TRACK
    baseline_count = survey.physical_only_count
    return Summary(
        rating_km={rating: float(segment_km[segments["rating"] == rating].sum()) for rating in RATINGS},
        zone_km={
            direction: float(zone_km[zones["direction"] == direction].sum()) for direction in ("forward", "reverse")
        },
        any_zone_km=sum(
            IntervalSet(zip(rows["from_m"], rows["to_m"], strict=True)).get_length_m() / 1000
            for _, rows in zones.groupby("track_id" if survey.has_centreline else "run")
        ),
        virtual_balise_count=int((balises["kind"] == "virtual").sum()),
        physical_balise_count=int(is_physical.sum()),
        resurvey_balise_count=int((is_physical & is_on_unknown_track).sum()),
        saved_balise_count=None if baseline_count is None else max(baseline_count - int(is_physical.sum()), 0),
    )


def format_km(length_km: float) -> str:
    """Format a total length to 10 m, without the unit."""
    return f"{length_km:.2f}"
