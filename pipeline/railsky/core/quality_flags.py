"""Quality flags, and their descriptions for the report."""

from enum import IntFlag


class QualityFlag(IntFlag):
    """Why a position is invalid. The bit values are part of the store's format and must not change."""

    NOT_PROCESSED = 1 << 0
    POSE_GAP = 1 << 1
    POSE_FIX = 1 << 2
    POSE_ACCURACY = 1 << 3
    POSE_MOTION = 1 << 4
    DAMAGED = 1 << 5
    FROZEN = 1 << 6
    NIGHT = 1 << 7
    COVERED = 1 << 8
    FOG = 1 << 9
    GLARE = 1 << 10
    DIRT = 1 << 11
    LOW_CONFIDENCE = 1 << 12
    NO_HEIGHT = 1 << 13
    POSE_ATTITUDE = 1 << 15


POSE_FLAGS = (
    QualityFlag.POSE_GAP
    | QualityFlag.POSE_FIX
    | QualityFlag.POSE_ACCURACY
    | QualityFlag.POSE_MOTION
    | QualityFlag.POSE_ATTITUDE
)

# In order of priority.
REASONS = {
    QualityFlag.POSE_GAP: "gap in the position log",
    QualityFlag.POSE_FIX: "the survey train had no satellite fix of its own",
    QualityFlag.POSE_ACCURACY: "the survey train's position is too uncertain",
    QualityFlag.POSE_ATTITUDE: "the survey train's attitude is too uncertain",
    QualityFlag.POSE_MOTION: "the position log moves as no train can",
    QualityFlag.NOT_PROCESSED: "this part of the video could not be processed",
    QualityFlag.NO_HEIGHT: "the height of the track is unknown or lies above the geodata's surface",
    QualityFlag.DAMAGED: "damaged video",
    QualityFlag.NIGHT: "too dark to see the sky (night or dusk)",
    QualityFlag.COVERED: "the lens was covered",
    QualityFlag.FROZEN: "the picture was frozen",
    QualityFlag.GLARE: "glare or white-out in the picture",
    QualityFlag.FOG: "fog or a misted dome",
    QualityFlag.DIRT: "dirt or rain on the dome",
    QualityFlag.LOW_CONFIDENCE: "sky and obstacles cannot be told apart in the picture",
}


def describe_flags(flags: int) -> str:
    """Return the reason of the highest-priority flag in `flags`, or an empty string if none is set."""
    return next((reason for flag, reason in REASONS.items() if flags & flag), "")
