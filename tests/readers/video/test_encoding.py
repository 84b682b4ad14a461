"""Stream selection, pixel aspect ratio, transfer function and capture times."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from railsky.core.errors import InputError
from video_samples import START_GPS_S, compute_mean_error, generate_images, index_test_video, read_frames, write_video

TWO_STREAMS = Path(__file__).parent / "cases/two-streams.insv"


def write_streams(path, sizes_px):
    """Each stream is uniformly grey, at 60 times its index plus 40."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("libx264", 25, width=width, height=height) for width, height in sizes_px]
        for index, (stream, size_px) in enumerate(zip(streams, sizes_px, strict=True)):
            image = np.full((*size_px[::-1], 3), 40 + 60 * index, np.uint8)
            for _ in range(3):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            container.mux(stream.encode())
    return path


def write_tagged_video(path, **attributes):
    def set_attributes(stream):
        for name, value in attributes.items():
            setattr(stream.codec_context, name, value)

    return write_video(path, generate_images(3), configure_stream=set_attributes)


def test_two_streams_of_equal_size_need_the_stream_key():
    with pytest.raises(InputError, match=r"0 \(64x64\), 1 \(64x64\).*\n.*stream = 0"):
        index_test_video(TWO_STREAMS)
    assert len(index_test_video(TWO_STREAMS, stream=1).time_gps_s) == 100
    with pytest.raises(InputError, match="but stream = 2"):
        index_test_video(TWO_STREAMS, stream=2)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_stream_key_selects_the_decoded_stream(tmp_path, suffix):
    path = write_streams(tmp_path / f"sky{suffix}", [(128, 96), (96, 96)])
    with pytest.raises(InputError, match="any of them"):
        index_test_video(path)
    for stream, level in enumerate([40, 100]):
        assert compute_mean_error(read_frames(index_test_video(path, stream=stream))[0].rgb, level) < 3


def test_preview_stream_is_skipped_and_reported(tmp_path):
    video = index_test_video(write_streams(tmp_path / "sky.mp4", [(32, 32), (128, 96)]))
    assert video.size_px == (128, 96)
    assert video.notes == ("sky.mp4 has 2 video streams; only stream 1 is used.",)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_non_square_pixels_are_rejected(tmp_path, suffix):
    with pytest.raises(InputError, match="sample aspect ratio 4:3"):
        index_test_video(write_tagged_video(tmp_path / f"sky{suffix}", sample_aspect_ratio=Fraction(4, 3)))


def test_images_with_non_square_pixels_are_rejected(tmp_path):
    Image.fromarray(generate_images(1)[0]).save(tmp_path / "1706696100.250.jpg", dpi=(72, 96))
    with pytest.raises(InputError, match="non-square"):
        index_test_video(tmp_path)


@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_is_rejected_except_for_masks(tmp_path, suffix, transfer, name):
    path = write_tagged_video(tmp_path / f"sky{suffix}", color_trc=transfer)
    with pytest.raises(InputError, match=name):
        index_test_video(path)
    assert len(index_test_video(path, content="sky-mask").time_gps_s) == 3


def test_bt709_with_square_pixels_is_accepted(tmp_path):
    path = write_tagged_video(tmp_path / "sky.mp4", color_trc=1, sample_aspect_ratio=Fraction(1))
    assert len(index_test_video(path).time_gps_s) == 3


def test_ros_frame_times_use_the_header_stamp(tmp_path):
    stamps_ns = 1_593_080_100 * 10**9 + np.arange(3) * 40 * 10**6
    rows = "".join(f"{stamp_ns + 400_000_000},{stamp_ns}\n" for stamp_ns in stamps_ns)
    (tmp_path / "times.csv").write_text("%time,field.header.stamp\n" + rows)
    video = index_test_video(write_tagged_video(tmp_path / "sky.mp4"), start=None, frame_times=tmp_path / "times.csv")
    assert video.time_gps_s[0] == pytest.approx(START_GPS_S, abs=1e-4)
