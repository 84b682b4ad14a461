"""The simulator is the ground truth of other tests, so it is verified against trigonometry, OpenCV and pyproj."""

from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from pyproj import Geod

import railsky
from railsky.simulation import demo_run
from railsky.simulation.camera import build_camera_matrix, compute_lens_rays, render_frames
from railsky.simulation.drive import Drive
from railsky.simulation.scenery import build_scene
from railsky.simulation.spec import Feature, MotionProfile, Rig, RunSpec
from railsky.simulation.truth import build_truth_table, compute_line_of_sight

NORTHWARD = MotionProfile(speeds=((0, 20), (10, 20)), curves=((0, 0), (1, 0)), bearing_deg=0)
HEIGHT_M = Rig().height_m


def build_scene_and_state(scenery):
    """Return the scene and the vehicle state at 0 m, where the roll is zero."""
    drive = Drive(NORTHWARD, HEIGHT_M)
    return build_scene(scenery, drive.line), drive.compute_states(np.zeros(1))


def create_wall(angle_deg, sides):
    height_m = HEIGHT_M + 9.9 * np.tan(np.radians(angle_deg))
    return Feature("noise barrier", -402, 400, {"sides": sides, "setback_m": 10, "height_m": height_m})


def compute_direction_enu(azimuth_deg, elevation_deg):
    azimuth, elevation = np.radians(azimuth_deg), np.radians(elevation_deg)
    return np.sin(azimuth) * np.cos(elevation), np.cos(azimuth) * np.cos(elevation), np.sin(elevation)


@pytest.mark.parametrize("angle_deg", [20, 45, 60])
def test_wall_blocks_directions_below_its_analytic_horizon(angle_deg):
    azimuth_deg = np.array([30, 70, 90, 130])  # between its posts
    top_deg = np.degrees(np.arctan(np.tan(np.radians(angle_deg)) * np.sin(np.radians(azimuth_deg))))
    east_under, east_over, west = (
        compute_line_of_sight(
            *build_scene_and_state([create_wall(angle_deg, (1,))]),
            np.stack(compute_direction_enu(*angles), axis=-1)[None],
        )
        for angles in ((azimuth_deg, top_deg - 0.3), (azimuth_deg, top_deg + 0.3), (-azimuth_deg, top_deg - 0.3))
    )
    assert not east_under.any()
    assert east_over.all()
    assert west.all()


def test_truth_is_available_under_open_sky_and_unavailable_in_a_tunnel():
    open_sky, tunnel = (
        build_truth_table(*build_scene_and_state(scenery), [""]).iloc[0]
        for scenery in ([], [Feature("tunnel", -200, 200)])
    )
    assert (open_sky.availability, open_sky.nlos_satellites) == (1, "")
    assert (tunnel.availability, tunnel.los_satellites) == (0, "")
    assert tunnel.nlos_satellites == open_sky.los_satellites != ""


def test_lens_rays_match_opencv_fisheye_model():
    rig = Rig(size_px=(120, 100), field_of_view_deg=170, distortion=-0.04)
    rays = compute_lens_rays(rig)
    rows, columns = np.nonzero(np.isfinite(rays[..., 0]))
    pixels, _ = cv2.fisheye.projectPoints(
        rays[rows, columns][None], np.zeros(3), np.zeros(3), build_camera_matrix(rig), np.array([-0.04, 0, 0, 0])
    )
    assert np.abs(pixels[0] - np.column_stack([columns, rows])).max() < 0.01


@pytest.mark.parametrize(("yaw_deg", "blocked_half"), [(0, np.s_[:, :50]), (90, np.s_[:50]), (180, np.s_[:, 50:])])
def test_mount_yaw_rotates_the_image(yaw_deg, blocked_half):
    rig = Rig(size_px=(100, 100), field_of_view_deg=160, mount_deg=(yaw_deg, 0, 0), content="sky-mask")
    (mask,) = render_frames(RunSpec(rig=rig), *build_scene_and_state([create_wall(45, (1,))]))
    is_blocked = (mask[..., 0] < 128) & np.isfinite(compute_lens_rays(rig)[..., 0])
    assert is_blocked[blocked_half].sum() == is_blocked.sum() > 1000


def test_heading_and_distance_match_geodesics():
    states = Drive(replace(MotionProfile(), lat_deg=-34, lon_deg=151), camera_height_m=0).compute_states(
        np.arange(0, 12, 0.2)
    )
    lon_deg, lat_deg = states.lon_deg, states.lat_deg
    course_deg, _, steps_m = Geod(ellps="WGS84").inv(lon_deg[:-1], lat_deg[:-1], lon_deg[1:], lat_deg[1:])
    assert course_deg == pytest.approx((states.heading_deg[:-1] + states.heading_deg[1:]) / 2, abs=0.05)
    assert steps_m == pytest.approx(np.diff(states.distance_m), abs=0.005)


def test_demo_passes_checks_and_overwrites_only_an_earlier_demo(tmp_path, monkeypatch):
    journey = replace(demo_run.DEMO.journey, speeds=((0, 27), (1, 27)))
    monkeypatch.setattr(
        demo_run, "DEMO", replace(demo_run.DEMO, journey=journey, scenery=(create_wall(20, (1,)),), double_track=None)
    )
    railsky.demo(tmp_path)
    railsky.demo(tmp_path)
    assert railsky.check(tmp_path, tmp_path / "check").problems == ()
    assert railsky.check(tmp_path / "geodata").problems == ()
    assert pd.read_csv(tmp_path / "truth.csv").frame.tolist() == [0, 5, 10, 15, 20]
    (tmp_path / "run.toml").write_text("# mine")
    with pytest.raises(railsky.InputError, match="not a demo"):
        railsky.demo(tmp_path)
