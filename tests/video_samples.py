"""Generates small synthetic videos."""

from datetime import datetime
from fractions import Fraction

import av
import cv2
import numpy as np

from railsky.camera.roi import RegionOfInterest
from railsky.config.run_file import VideoConfig
from railsky.readers.video.index import index_video

START = datetime(2020, 6, 25, 10, 15)
START_GPS_S = 2111 * 604_800 + 4 * 86_400 + 10 * 3600 + 15 * 60 + 18  # a Thursday, 18 leap seconds on

_X264 = "keyint=12:min-keyint=12:scenecut=0:threads=1"
_X265 = "keyint=12:min-keyint=12:scenecut=0:pools=none:frame-threads=1:log-level=none"
ENCODERS = {
    "h264": ("libx264", "yuv420p", {"x264-params": f"{_X264}:bframes=3:b-adapt=0"}),
    "h264-open": ("libx264", "yuv420p", {"x264-params": f"{_X264}:bframes=4:b-adapt=0:open-gop=1"}),
    "h264-plain": ("libx264", "yuv420p", {"x264-params": f"{_X264}:bframes=0"}),
    "h265": ("libx265", "yuv420p", {"x265-params": f"{_X265}:bframes=4:b-adapt=0", "preset": "ultrafast"}),
    "mjpeg": ("mjpeg", "yuvj422p", {"qmax": "3"}),
}


def generate_images(count=40, size_px=(128, 96)):
    """Return RGB images of a translating texture, so that all frames differ."""
    width, height = size_px
    noise = np.random.default_rng(0).integers(0, 256, (height // 8, (width + 3 * count) // 8 + 1, 3), np.uint8)
    texture = cv2.resize(noise, None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC)
    return [np.ascontiguousarray(texture[:, 3 * index : 3 * index + width]) for index in range(count)]


def write_video(
    path, images, kind="h264", timestamps=None, rate=25, configure_stream=None, keep_packet=None, muxer_options=None
):
    """Encode `images`. `configure_stream(stream)` may set metadata; `keep_packet(index)` filters the packets."""
    codec, pixel_format, options = ENCODERS[kind] if isinstance(kind, str) else kind
    muxer_options = muxer_options or ({"movflags": "faststart"} if path.suffix == ".mp4" else {})
    frames = [
        image if isinstance(image, av.VideoFrame) else av.VideoFrame.from_ndarray(image, "rgb24") for image in images
    ]
    with av.open(str(path), "w", options=muxer_options) as container:
        stream = container.add_stream(codec, rate, options=options)
        stream.codec_context.width, stream.codec_context.height = frames[0].width, frames[0].height
        stream.codec_context.pix_fmt = pixel_format
        if configure_stream:
            configure_stream(stream)
        packets = []
        for timestamp, frame in zip(timestamps or range(len(frames)), frames, strict=True):
            frame.pts, frame.time_base = timestamp, 1 / Fraction(rate)
            packets += stream.encode(frame)
        container.mux(
            [
                packet
                for index, packet in enumerate(packets + stream.encode())
                if keep_packet is None or keep_packet(index)
            ]
        )
    return path


def index_test_video(path, **overrides):
    table = {"file": path, "start": START, "time_scale": "utc", "sync_accuracy_s": 0.01} | overrides
    return index_video(VideoConfig.model_construct(**table))


def read_frames(video, frames=None, roi=None, thread_count=1):
    frames = np.arange(len(video.time_gps_s)) if frames is None else np.array(frames, int)
    return list(
        video.get_clip(frames).read_frames(roi or RegionOfInterest(0, 0, *video.size_px, video.size_px), thread_count)
    )


def compute_mean_error(actual, expected):
    return np.abs(actual.astype(int) - expected).mean()
