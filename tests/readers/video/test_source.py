import pickle

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railsky.camera.roi import RegionOfInterest
from railsky.core.errors import InputError
from video_samples import (
    ENCODERS,
    START_GPS_S,
    compute_mean_error,
    generate_images,
    index_test_video,
    read_frames,
    write_video,
)

IMAGES = generate_images()
FILES = [f"{kind}.{box}" for kind in ENCODERS for box in ("mp4", "mkv", "avi") if (kind, box) != ("h265", "avi")]
LOSSLESS = ("libx264", "yuv444p", {"qp": "0", "threads": "1"})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    for name in FILES:
        write_video(directory / name, IMAGES, name.partition(".")[0])
    return directory


def are_frames_equal(actual, expected):
    return all(
        a.is_damaged == b.is_damaged and np.array_equal(a.rgb, b.rgb) for a, b in zip(actual, expected, strict=True)
    )


def find_damaged_frames(video):
    return [index for index, frame in enumerate(read_frames(video)) if frame.is_damaged]


@pytest.mark.parametrize("name", FILES)
def test_frames_match_source_images_and_times(directory, name):
    video = index_test_video(directory / name)
    assert video.time_gps_s - START_GPS_S == pytest.approx(np.arange(40) / 25, abs=1e-6)
    assert video.notes == ()
    assert (
        max(compute_mean_error(frame.rgb, image) for frame, image in zip(read_frames(video), IMAGES, strict=True)) < 8
    )


def test_h265_in_avi_is_decoded(tmp_path):
    with av.open(str(write_video(tmp_path / "raw.hevc", IMAGES, "h265"))) as raw:
        payloads = [bytes(packet) for packet in raw.demux() if packet.size]
    # Cameras write H.265 in AVI but FFmpeg does not, so mux the packets as MJPEG and patch the FourCC.
    with av.open(str(tmp_path / "sky.avi"), "w") as container:
        stream = container.add_stream("mjpeg", 25, width=128, height=96, pix_fmt="yuvj420p")
        for index, content in enumerate(payloads):
            packet = av.Packet(content)
            packet.stream, packet.pts, packet.dts = stream, index, index
            container.mux(packet)
    (tmp_path / "sky.avi").write_bytes((tmp_path / "sky.avi").read_bytes().replace(b"MJPG", b"H265"))
    frames = read_frames(index_test_video(tmp_path / "sky.avi"))
    assert max(compute_mean_error(frame.rgb, image) for frame, image in zip(frames, IMAGES, strict=True)) < 8


@given(st.sampled_from(FILES), st.sets(st.integers(0, 39), max_size=12), st.sampled_from([1, 3]))
def test_frame_is_independent_of_selection_and_thread_count(directory, name, frames, thread_count):
    video, frames = index_test_video(directory / name), sorted(frames)
    all_frames = read_frames(video)
    assert are_frames_equal(
        read_frames(video, frames, thread_count=thread_count), [all_frames[index] for index in frames]
    )


@given(st.sampled_from(FILES), st.floats(0, 1), st.binary(min_size=1, max_size=60), st.sets(st.integers(0, 39)))
def test_frame_of_corrupt_file_is_independent_of_selection(directory, name, relative_offset, noise, frames):
    content, path = bytearray((directory / name).read_bytes()), directory / f"damaged-{name}"
    offset = int(relative_offset * (len(content) - len(noise)))
    content[offset : offset + len(noise)] = noise
    path.write_bytes(content)
    try:
        video = index_test_video(path)
    except InputError:
        return
    all_frames, frames = read_frames(video), sorted(index for index in frames if index < len(video.time_gps_s))
    assert (np.diff(video.time_gps_s) > 0).all()
    assert are_frames_equal(read_frames(video, frames), [all_frames[index] for index in frames])


@given(st.sampled_from(FILES), st.floats(0.55, 0.9))
def test_truncated_file_keeps_intact_frames_and_reports_loss(directory, name, kept_fraction):
    content, path = (directory / name).read_bytes(), directory / f"cut-{name}"
    path.write_bytes(content[: int(kept_fraction * len(content))])
    video, all_frames = index_test_video(path), read_frames(index_test_video(directory / name))
    indices = np.round((video.time_gps_s - START_GPS_S) * 25).astype(int)
    pairs = zip(read_frames(video), indices, strict=True)
    intact = [(frame, all_frames[n]) for frame, n in pairs if not frame.is_damaged]
    assert are_frames_equal(*zip(*intact, strict=True))
    assert len(intact) >= 6
    assert video.notes


@pytest.mark.parametrize("kind", ["h264", "h264-open", "h264-plain", "h265"])
@pytest.mark.parametrize("fault", ["zero run", "lost"])
def test_damage_propagates_until_next_keyframe(directory, tmp_path, kind, fault):
    clean, path = index_test_video(directory / f"{kind}.mkv"), tmp_path / "sky.mkv"
    index = next(n for n, row in enumerate(clean.packets) if row["frame_index"] > 12 and row["is_reference"])
    if fault == "lost":
        write_video(path, IMAGES, kind, keep_packet=lambda packet_index: packet_index != index)
    else:
        content, offset = bytearray(clean.config.file.read_bytes()), clean.packets["offset"][index] + 20
        content[offset : offset + 12] = bytes(12)
        path.write_bytes(content)
    video = index_test_video(path)
    indices = np.round((video.time_gps_s - START_GPS_S) * 25).astype(int)
    assert set(indices[find_damaged_frames(video)]) == set(range(13, 24)) & set(indices)


@pytest.mark.parametrize("name", ["h265.mp4", "mjpeg.avi"])
def test_packet_with_trailing_zeros_is_damaged(directory, tmp_path, name):
    packet, content = index_test_video(directory / name).packets[0], bytearray((directory / name).read_bytes())
    end = packet["offset"] + packet["size"]
    content[end - 70 : end] = bytes(70)
    (tmp_path / name).write_bytes(content)
    assert find_damaged_frames(index_test_video(tmp_path / name))[0] == 0


def test_h264_error_concealment_is_flagged_as_damage(directory, tmp_path):
    clean = index_test_video(directory / "h264-plain.mp4")
    content, offset = bytearray(clean.config.file.read_bytes()), clean.packets["offset"][12] + 100
    content[offset : offset + 400] = b"\xff" * 400
    (tmp_path / "sky.mp4").write_bytes(content)
    video = index_test_video(tmp_path / "sky.mp4")
    assert not video.packets["is_corrupt"].any()
    assert find_damaged_frames(video) == list(range(12, 24))


def test_incomplete_h265_frame_is_damaged(tmp_path):
    codec, pixel_format, options = ENCODERS["h265"]
    sliced = {**options, "x265-params": "keyint=12:scenecut=0:bframes=0:slices=2:pools=1:log-level=none"}
    clean = index_test_video(
        write_video(tmp_path / "clean.mp4", generate_images(30, (256, 256)), (codec, pixel_format, sliced))
    )
    content, offset = bytearray(clean.config.file.read_bytes()), clean.packets["offset"][17]
    second_slice = offset + 4 + int.from_bytes(content[offset : offset + 4])
    content[second_slice + 4] = 38 << 1  # now filler data
    (tmp_path / "sky.mp4").write_bytes(content)
    assert find_damaged_frames(clean) == []
    assert find_damaged_frames(index_test_video(tmp_path / "sky.mp4")) == list(range(17, 24))


@pytest.mark.parametrize(
    "roi",
    [
        RegionOfInterest(-20, 10, 160, 160, (40, 40)),
        RegionOfInterest(8, 4, 100, 84, (37, 29)),
        RegionOfInterest(8, 4, 100, 84, (90, 80)),
    ],
)
def test_roi_is_area_average_of_its_box(tmp_path, roi):
    video = index_test_video(write_video(tmp_path / "sky.mkv", IMAGES[:1], LOSSLESS))
    padded = np.pad(IMAGES[0], ((100, 100), (100, 100), (0, 0)))
    box = padded[100 + roi.top_px :, 100 + roi.left_px :][: roi.height_px, : roi.width_px]
    expected = cv2.resize(box, roi.size_px, interpolation=cv2.INTER_AREA)
    assert compute_mean_error(read_frames(video, roi=roi)[0].rgb, expected) < 2


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p", "yuv420p10le"])
@pytest.mark.parametrize(("matrix", "color_range"), [("ITU601", 1), ("ITU709", 1), ("ITU709", 2)])
def test_colours_follow_the_stated_matrix_and_range(tmp_path, pixel_format, matrix, color_range):
    colour = (40, 110, 230)
    frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), colour, np.uint8), "rgb24")
    frame = frame.reformat(format=pixel_format, dst_colorspace=matrix, dst_color_range=color_range)

    def set_colour_tags(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = frame.colorspace, color_range

    video = index_test_video(
        write_video(
            tmp_path / "sky.mp4", [frame], ("libx264", pixel_format, {"qp": "0"}), configure_stream=set_colour_tags
        )
    )
    assert read_frames(video)[0].rgb[16, 16].tolist() == pytest.approx(colour, abs=2)


@pytest.mark.parametrize("name", ["sky.mp4", "sky.mkv"])
@pytest.mark.parametrize(("quarter_turns", "mirrored"), [(1, False), (2, False), (3, False), (0, True), (1, True)])
def test_rotation_metadata_is_applied(tmp_path, name, quarter_turns, mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=mirrored)

    video = index_test_video(write_video(tmp_path / name, IMAGES[:1], LOSSLESS, configure_stream=set_rotation))
    expected = np.rot90(IMAGES[0], quarter_turns)[:, :: -1 if mirrored else 1]
    assert video.size_px == expected.shape[1::-1]
    assert (
        compute_mean_error(
            read_frames(video, roi=RegionOfInterest(10, 20, 60, 40, (60, 40)))[0].rgb, expected[20:60, 10:70]
        )
        < 2
    )


def test_pickled_clip_yields_timestamped_frames_and_detects_modified_file(tmp_path):
    video = index_test_video(write_video(tmp_path / "sky.mkv", IMAGES))
    clip, roi = (
        pickle.loads(pickle.dumps(video.get_clip(np.array([13, 14])))),
        RegionOfInterest(0, 0, 128, 96, (128, 96)),
    )
    assert are_frames_equal(clip.read_frames(roi), read_frames(video)[13:15])
    assert [frame.time_gps_s - START_GPS_S for frame in clip.read_frames(roi)] == pytest.approx([0.52, 0.56], abs=1e-6)
    assert sum(len(group.packets) for group in clip.groups) < 6
    write_video(tmp_path / "sky.mkv", IMAGES[::-1])
    with pytest.raises(InputError, match="changed"):
        list(clip.read_frames(roi))
