"""Reasons for balise kinds and verdicts. Each value is the text that a planner reads."""

from enum import StrEnum


class BaliseReason(StrEnum):
    """Why a balise of the plan has its kind. Some are templates for `str.format`."""

    IN_ZONE = "suitable track on both sides, and room to recover"
    NO_ZONE = "no place for a virtual balise over {length_m:.0f} m"
    UNKNOWN_TRACK = "resurvey: needed only because track is unknown"
    SURVEY_END = "needed only because the survey ends close by; extend the survey"
    UNSURVEYED_BRANCH = "needed only because a branch that leads here is not surveyed; survey it"
    TRACK_CONFIRMATION = "confirms the track after facing points, which GNSS cannot"
    FIXED = "fixed by the planner"
    FIXED_NOT_COUNTED = "fixed by the planner, but not acceptable here for {directions} travel, so not counted"


class Verdict(StrEnum):
    """The outcome for a proposed balise."""

    ACCEPTABLE = "acceptable"
    NOT_ACCEPTABLE = "not acceptable"
    UNKNOWN = "unknown"


class VerdictReason(StrEnum):
    """Why a proposed balise has its verdict. Some are templates for `str.format`."""

    IN_ZONE = BaliseReason.IN_ZONE
    PHYSICAL = "a physical balise needs no sky"
    PHYSICAL_IN_ZONE = "a physical balise needs no sky; a virtual one would do here"
    PHYSICAL_UNSURVEYED = "a physical balise needs no sky; this track was not surveyed"
    EXCLUDED_ZONE = "in an excluded zone"
    AGAINST_ONE_WAY = "the track is worked only in the other direction"
    IN_SWITCH = "within a switch"
    AFTER_FACING_POINTS = "the first balise after facing points must be physical, as GNSS cannot tell the legs apart"
    UNSURVEYED = "this track was not surveyed"
    UNKNOWN_TRACK = "the track is unknown ({cause}); resurvey"
    NEAR_UNKNOWN = "too close to track that is unknown or was not surveyed; resurvey"
    NEAR_UNSURVEYED_BRANCH = "too close to a junction whose other branch was not surveyed; survey that branch"
    POOR_TRACK = "the track is {rating}: {cause}"
    UNKNOWN_NEAR_POOR = "the track is unknown, and too close to a blockage or to poor sky whatever a resurvey shows"
    NEAR_POOR = "within {limit_m:g} m of track that is not suitable"
    NOT_RECOVERED = "the receiver has not recovered from a blockage; it needs {shortfall}"
