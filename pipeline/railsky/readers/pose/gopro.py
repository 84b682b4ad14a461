"""The positions in a GoPro video's telemetry."""

import numpy as np

from railsky.config.pose import PoseConfig
from railsky.readers.video.gpmf import read_telemetry
from railsky.trajectory.pose_log import Fix, PoseLog


def read_gopro_pose(config: PoseConfig) -> PoseLog:
    """Read the camera's own positions, on the clock of its frames. Each is a standalone fix without an accuracy."""
    telemetry = read_telemetry(config.file, "Give the log of a GNSS receiver in [pose].")
    samples = telemetry.samples
    has_fix = samples["fix_dimension"] >= 2
    # Without a fix, the camera repeats its last position.
    lat_deg = np.where(has_fix & (np.abs(samples["lat_deg"]) <= 90), samples["lat_deg"], np.nan)
    return PoseLog(
        config.file,
        telemetry.start_gps_s + samples["video_s"],
        lat_deg,
        samples["lon_deg"],
        np.where(samples["fix_dimension"] >= 3, samples["height_m"], np.nan),
        fix=np.full(len(samples), Fix.SINGLE, np.uint8),
        hdop=samples["dop"],
    )
