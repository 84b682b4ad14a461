"""Reasons for segment ratings. Each value is the text that a planner reads."""

from enum import StrEnum


class SegmentReason(StrEnum):
    """Why a segment has its rating, where its worst position gives no cause."""

    ENOUGH_SKY = "enough sky"
    LITTLE_SKY_AT_TIMES = "too little sky at some hours"
    SKY_NOT_SEEN = "part of the sky was not seen"
    LITTLE_SKY = "too little sky"
    NO_USABLE_FRAME = "no usable picture"
    NO_VIDEO = "no video"
    PARTLY_SURVEYED = "only partly surveyed"
    CLOCK_UNVERIFIED = "the video's clock is unverified, and worse or unsurveyed track is within its possible error"
