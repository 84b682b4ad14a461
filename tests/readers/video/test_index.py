from datetime import timedelta
from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image

from railsky.core.errors import InputError
from railsky.readers.video import containers as video_containers
from railsky.readers.video.index import is_video_path
from video_samples import (
    START,
    START_GPS_S,
    compute_mean_error,
    generate_images,
    index_test_video,
    read_frames,
    write_video,
)

IMAGES = generate_images()
UNIX_S = 1_593_080_100
ELAPSED_S = np.round(np.arange(40) * 0.04 + 0.003 * (np.arange(40) % 3), 3)


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "sky.mp4", IMAGES)


def approximate_elapsed_s(video):
    return pytest.approx(video.time_gps_s - START_GPS_S, abs=1e-5)


def test_frame_times_follow_timestamps_and_gaps_are_reported(tmp_path):
    timestamps = [*range(7, 27), *range(57, 77)]
    video = index_test_video(
        write_video(tmp_path / "sky.mp4", IMAGES, timestamps=timestamps, rate=Fraction(30_000, 1001))
    )
    assert (np.array(timestamps) - 7) * 1001 / 30_000 == approximate_elapsed_s(video)
    assert "1.03 s" in video.notes[0]


def test_time_scale_and_clock_drift_are_applied(video_path):
    assert np.arange(40) * 0.04 * 1.001 - 18 == approximate_elapsed_s(
        index_test_video(video_path, time_scale="gps", clock_drift_ppm=1000)
    )


def test_frames_hidden_by_edit_list_are_excluded(tmp_path):
    video = index_test_video(write_video(tmp_path / "sky.mp4", IMAGES, timestamps=list(range(-5, 35))))
    assert np.arange(35) * 0.04 == approximate_elapsed_s(video)
    assert compute_mean_error(read_frames(video)[0].rgb, IMAGES[5]) < 8


def test_content_key_changes_only_with_frame_dependencies(tmp_path):
    path = write_video(tmp_path / "sky.mkv", IMAGES, "h264-open")
    before, content = index_test_video(path), bytearray(path.read_bytes())
    content[before.packets["offset"][before.packets["frame_index"] == 24][0] + 100] ^= 1
    path.write_bytes(content)
    after = index_test_video(path)
    # The B-frames before an open GOP's keyframe are predicted from it.
    assert np.flatnonzero(before.content_key != after.content_key).tolist() == list(range(12, 36))
    assert len(set(before.content_key)) == 40
    assert before.fingerprint != after.fingerprint


@pytest.mark.parametrize("has_index", [True, False])
def test_corrupt_avi_chunk_does_not_shift_later_frames(tmp_path, has_index):
    path = write_video(tmp_path / "sky.avi", IMAGES, "mjpeg")
    content, offset = bytearray(path.read_bytes()), index_test_video(path).packets["offset"][20]
    content[offset - 8 : offset] = b"\x99" * 8
    path.write_bytes(content if has_index else content[: content.rfind(b"idx1")])
    video = index_test_video(path)
    indices = np.round((video.time_gps_s - START_GPS_S) * 25).astype(int)
    assert len(indices) >= 20
    assert (
        max(compute_mean_error(frame.rgb, IMAGES[n]) for frame, n in zip(read_frames(video), indices, strict=True)) < 8
    )
    assert video.notes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an MP4"),
        (b"#EXTM3U\nother.mp4\n", "not an MP4"),
        (b"ffconcat version 1.0\nfile a.mp4\n", "not an MP4"),
    ],
)
def test_non_video_file_is_rejected(tmp_path, content, cause):
    (tmp_path / "sky.mp4").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        index_test_video(tmp_path / "sky.mp4")


def test_mp4_without_index_is_rejected(tmp_path):
    path = write_video(tmp_path / "sky.mp4", IMAGES, muxer_options={"movflags": "0"})
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="without a readable index"):
        index_test_video(path)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [("MAX_FRAMES", "more than 10 frames"), ("MAX_KEY_FRAME_GAP", "keyframe"), ("MAX_PIXELS", "limit")],
)
def test_video_exceeding_limit_is_rejected(video_path, monkeypatch, limit, cause):
    monkeypatch.setattr(video_containers, limit, 10)
    with pytest.raises(InputError, match=cause):
        index_test_video(video_path)


def get_datetime(seconds):
    return START + timedelta(seconds=float(seconds))


ABSOLUTE = {
    "iso": ("frame,time", lambda n, s: f"{n},{get_datetime(s):%Y-%m-%dT%H:%M:%S.%f}Z"),
    "local": ("timestamp", lambda n, s: f"{get_datetime(s + 7200):%Y-%m-%d %H:%M:%S.%f}+02:00"),
    "date and time": ("Date;Time", lambda n, s: f"{get_datetime(s):%d.%m.%Y;%H:%M:%S,%f}"),
    "unix": ("", lambda n, s: f"{UNIX_S + s:.3f}"),
    "counted nanoseconds": ("", lambda n, s: f"{n + 1} {UNIX_S * 10**9 + round(s * 1e9)}"),
}
RELATIVE = {
    "raspberry pi": ("# timecode format v2", lambda n, s: f"{1000 * s:.3f}"),
    "seconds": ("frame,time_s", lambda n, s: f"{n},{500 + s:.4f}"),
    "since power on": ("timestamp [ns]", lambda n, s: f"{1_500_000_000_000 + round(s * 1e9)}"),
    "time of day": ("time", lambda n, s: f"{get_datetime(s):%H:%M:%S.%f}"),
}


def write_frame_times(directory, time_format, times_s=ELAPSED_S):
    header, format_row = (ABSOLUTE | RELATIVE)[time_format]
    (directory / "times.csv").write_text("\n".join([header, *(format_row(*entry) for entry in enumerate(times_s)), ""]))
    return directory / "times.csv"


@pytest.mark.parametrize("time_format", ABSOLUTE)
def test_absolute_frame_times_are_parsed(video_path, tmp_path, time_format):
    assert (
        approximate_elapsed_s(
            index_test_video(video_path, frame_times=write_frame_times(tmp_path, time_format), start=None)
        )
        == ELAPSED_S
    )


@pytest.mark.parametrize("time_format", RELATIVE)
def test_relative_frame_times_require_start(video_path, tmp_path, time_format):
    assert (
        approximate_elapsed_s(index_test_video(video_path, frame_times=write_frame_times(tmp_path, time_format)))
        == ELAPSED_S
    )
    with pytest.raises(InputError, match="without a date"):
        index_test_video(video_path, frame_times=tmp_path / "times.csv", start=None)


def test_gps_week_frame_times_require_gps_time_scale(video_path, tmp_path):
    rows = [f"2111,{START_GPS_S % 604_800 + seconds:.3f}\n" for seconds in ELAPSED_S]
    (tmp_path / "times.csv").write_text("".join(["gps_week,gps_seconds\n", *rows]))
    assert (
        approximate_elapsed_s(
            index_test_video(video_path, frame_times=tmp_path / "times.csv", start=None, time_scale="gps")
        )
        == ELAPSED_S
    )
    with pytest.raises(InputError, match="GPS time"):
        index_test_video(video_path, frame_times=tmp_path / "times.csv", start=None)


def test_start_shifts_recorded_times_with_note(video_path, tmp_path):
    video = index_test_video(video_path, frame_times=write_frame_times(tmp_path, "unix"), start=get_datetime(2))
    assert approximate_elapsed_s(video) == ELAPSED_S + 2
    assert "+2.000 s" in video.notes[0]


@pytest.mark.parametrize(
    ("times_s", "cause"), [(ELAPSED_S[:-1], "39 times"), (np.floor(ELAPSED_S), "line 3"), (ELAPSED_S[::-1], "line 3")]
)
def test_inconsistent_frame_times_are_rejected(video_path, tmp_path, times_s, cause):
    with pytest.raises(InputError, match=cause):
        index_test_video(video_path, frame_times=write_frame_times(tmp_path, "seconds", times_s))


def test_frame_times_are_matched_to_truncated_video(video_path, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(video_path.read_bytes()[: video_path.stat().st_size * 2 // 3])
    indices = np.round((index_test_video(tmp_path / "cut.mp4").time_gps_s - START_GPS_S) * 25).astype(int)
    assert (
        approximate_elapsed_s(
            index_test_video(tmp_path / "cut.mp4", frame_times=write_frame_times(tmp_path, "seconds"))
        )
        == ELAPSED_S[indices]
    )


def write_images(directory, name, count=12):
    directory.mkdir(exist_ok=True)
    for index, seconds in enumerate(ELAPSED_S[:count]):
        cv2.imwrite(str(directory / name(index, seconds)), IMAGES[index][..., ::-1])
    return directory


@pytest.mark.parametrize(
    "name",
    [
        lambda n, s: f"{UNIX_S + s:.3f}.jpg",
        lambda n, s: f"{UNIX_S * 10**9 + round(s * 1e9)}.png",
        lambda n, s: f"cam0_{get_datetime(s):%Y%m%d_%H%M%S_%f}.JPG",
        lambda n, s: f"{99 - n}_{get_datetime(s):%Y-%m-%dT%H-%M-%S.%f}.tif",
        lambda n, s: f"{UNIX_S * 1000 + round(s * 1000)}.bmp",
    ],
)
def test_image_times_are_parsed_from_file_names(tmp_path, name):
    (write_images(tmp_path, name) / "._resource.jpg").touch()
    video = index_test_video(tmp_path, start=None)
    assert is_video_path(tmp_path)
    assert approximate_elapsed_s(video) == ELAPSED_S[:12]
    assert (
        max(compute_mean_error(frame.rgb, image) for frame, image in zip(read_frames(video), IMAGES, strict=False)) < 8
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [(lambda n, s: f"frame{n}.jpg", "no timestamp"), (lambda n, s: f"20200625_101500_{n:03}.jpg", "2 ms apart")],
)
def test_ambiguous_image_names_are_rejected(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        index_test_video(write_images(tmp_path, name))


def test_numbered_images_use_frame_time_file(tmp_path):
    directory = write_images(tmp_path / "data", lambda n, s: f"frame{n}.png")
    video = index_test_video(directory, frame_times=write_frame_times(tmp_path, "unix", ELAPSED_S[:12]), start=None)
    assert np.array_equal(read_frames(video)[10].rgb, IMAGES[10])
    rows = [f"{UNIX_S * 10**9 + n * 10**8},data/frame{11 - n}.png\n" for n in range(12)]
    (tmp_path / "data.csv").write_text("".join(["#timestamp [ns],filename\n", *rows]))
    assert np.array_equal(
        read_frames(index_test_video(directory, frame_times=tmp_path / "data.csv"))[1].rgb, IMAGES[10]
    )


def test_truncated_empty_or_resized_image_is_damaged(tmp_path):
    paths = sorted(write_images(tmp_path, lambda n, s: f"{UNIX_S + s:.3f}.jpg").iterdir())
    paths[0].write_bytes(b"")
    paths[3].write_bytes(paths[3].read_bytes()[:3000])
    cv2.imwrite(str(paths[5]), IMAGES[0][:50])
    assert [n for n, frame in enumerate(read_frames(index_test_video(tmp_path))) if frame.is_damaged] == [0, 3, 5]


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(IMAGES[0]).save(tmp_path / f"{UNIX_S}.jpg", exif=exif, quality=95)
    assert (
        compute_mean_error(
            read_frames(index_test_video(tmp_path))[0].rgb, cv2.imread(str(tmp_path / f"{UNIX_S}.jpg"))[..., ::-1]
        )
        < 5
    )
