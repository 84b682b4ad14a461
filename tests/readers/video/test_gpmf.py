import re
import struct

import av
import numpy as np
import pytest

from railsky.config.pose import PoseConfig
from railsky.config.run_file import VideoConfig
from railsky.core.errors import InputError
from railsky.core.quality_flags import QualityFlag
from railsky.geodesy.time_scales import convert_calendar_to_gps_s
from railsky.readers.pose.files import read_pose
from railsky.readers.video import gpmf
from railsky.readers.video.index import index_video
from railsky.trajectory.motion import build_trajectory
from railsky.trajectory.quality import detect_pose_faults
from video_samples import START_GPS_S


@pytest.fixture
def clip(shared):
    return shared / "data/cameras/gopro/max-360mode.mp4"


def test_frame_times_agree_with_the_utc_text_in_the_clip(clip):
    video = index_video(VideoConfig(file=clip, sync_accuracy_s=0.2))
    texts = re.findall(rb"GPSUU\x10\0\x01191118(\d\d)(\d\d)(\d\d\.\d{3})", clip.read_bytes())
    stated_gps_s = convert_calendar_to_gps_s([f"2019-11-18T{b':'.join(text).decode()}" for text in texts], "utc")
    # One payload for every 24 frames. The first states a time that is a second early.
    assert len(stated_gps_s) == 12
    assert video.time_gps_s[::24][1:12] == pytest.approx(stated_gps_s[1:], abs=0.1)


def test_typed_start_overrides_the_telemetry(clip):
    video = index_video(VideoConfig(file=clip, start="2020-06-25T10:15:00Z", sync_accuracy_s=0.2))
    assert video.time_gps_s[0] == START_GPS_S


def test_position_is_an_unverified_standalone_fix(clip):
    log = read_pose(PoseConfig(file=clip))
    with av.open(clip) as container:
        location = [float(value) for value in re.findall(r"[+-][\d.]+", container.metadata["location"])]
    assert (log.lat_deg[0], log.lon_deg[0]) == pytest.approx(location, abs=1e-4)
    assert (len(log.time_gps_s), log.notes) == (211, ())
    flags = detect_pose_faults(build_trajectory(log)).get_flags(log.time_gps_s[1:-1])
    assert (flags & QualityFlag.POSE_ACCURACY.value).all()


def pack_entry(key, value_type, value):
    return struct.pack(">4scBH", key, value_type, 1, len(value)) + value + bytes(-len(value) % 4)


def pack_gps9_payload(second, fix_dimension=3):
    """Ten samples from `second` after 10:15:00 UTC on 2020-06-25, which start 30 ms after the payload's first frame."""
    samples = b"".join(
        struct.pack(
            ">7i2H",
            508_000_000,
            45_000_000,
            80_000,
            0,
            0,
            7481,
            round((36_900 + second) * 1000) + 30 + 100 * index,
            150,
            fix_dimension,
        )
        for index in range(10)
    )
    scale = pack_entry(b"SCAL", b"l", struct.pack(">9i", 10**7, 10**7, 1000, 1000, 100, 1, 1000, 100, 1))
    gnss = pack_entry(b"STMP", b"J", struct.pack(">Q", 530_000)) + scale + pack_entry(b"GPS9", b"?", samples)
    shutter = pack_entry(b"STMP", b"J", struct.pack(">Q", 500_000)) + pack_entry(b"SHUT", b"f", bytes(4))
    return pack_entry(b"DEVC", b"\0", pack_entry(b"STRM", b"\0", shutter) + pack_entry(b"STRM", b"\0", gnss))


@pytest.fixture
def read_payloads(monkeypatch, tmp_path):
    def read_payloads(payloads):
        monkeypatch.setattr(gpmf, "_read_payloads", lambda _: [(index, 1, item) for index, item in enumerate(payloads)])
        return gpmf.read_telemetry(tmp_path / "GX010001.MP4", "Add `start`.")

    return read_payloads


def test_gps9_ignores_payloads_without_a_fix_and_truncated_ones(read_payloads):
    payloads = [pack_gps9_payload(second - 500, fix_dimension=0) for second in range(6)]
    payloads += [pack_gps9_payload(second) for second in range(6, 10)] + [pack_gps9_payload(10)[:-21]]
    telemetry = read_payloads(payloads)
    assert telemetry.start_gps_s == pytest.approx(START_GPS_S, abs=1e-3)
    assert telemetry.samples[-1].tolist() == pytest.approx((9.93, 50.8, 4.5, 80, 1.5, 3))


@pytest.mark.parametrize(
    ("seconds", "fix_dimension", "cause"),
    [(range(10), 0, "with a GPS fix"), (range(0, 100, 10), 3, "time-lapse"), (np.r_[2:8, 6:10], 3, "leap seconds")],
)
def test_unusable_times_are_rejected(read_payloads, seconds, fix_dimension, cause):
    with pytest.raises(InputError, match=cause):
        read_payloads([pack_gps9_payload(second, fix_dimension) for second in seconds])
