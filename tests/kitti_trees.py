"""Small trees in KITTI's two layouts, of a car that drives in a circle."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import pose_from
from panopose_storage.trajectory import write_kitti
from tests.clips import write_folder

WIDTH, HEIGHT = 124, 38
K = np.array([[72.0, 0, 61], [0, 71, 17], [0, 0, 1]])
CENTRES = np.array([[0, 0, 0], [0.54, 0, 0], [-0.06, 0.001, -0.003], [0.47, 0, -0.003]])
"""Of the four cameras, in camera 0's frame."""


def frames(count, seed=0, size=(WIDTH, HEIGHT)):
    """A texture that slides by."""
    noise = np.random.default_rng(seed).uniform(0, 255, (size[1] // 3, (size[0] + count) // 3, 3)).astype(np.uint8)
    texture = cv2.resize(noise, (size[0] + count, size[1]), interpolation=cv2.INTER_CUBIC)
    return [np.ascontiguousarray(texture[:, index : index + size[0]]) for index in range(count)]


def circle(count):
    """`T_world_camera` of camera 0, which turns right."""
    angles = 0.1 * np.arange(count)
    places = 10 * np.column_stack([1 - np.cos(angles), 0 * angles, np.sin(angles)])
    return pose_from(Rotation.from_rotvec(angles[:, None] * [0, 1, 0]).as_matrix(), places)


def line(label, values):
    return f"{label}: {' '.join(f'{value:.12e}' for value in np.ravel(values))}\n"


def projection(camera):
    return K @ np.column_stack([np.eye(3), -CENTRES[camera]])


def write_numbered(folder, images, digits):
    write_folder(folder, images)
    for index in range(len(images)):
        (folder / f"{index}.png").rename(folder / f"{index:0{digits}d}.png")


def write_odometry(root, number, count=4, cameras=(0,), truth=True):
    folder = root / "sequences" / f"{number:02d}"
    for camera in cameras:
        write_numbered(folder / f"image_{camera}", frames(count, 4 * number + camera), 6)
    (folder / "calib.txt").write_text("".join(line(f"P{camera}", projection(camera)) for camera in range(4)))
    (folder / "times.txt").write_text("".join(f"{0.104 * index:e}\n" for index in range(count)))
    if truth:
        (root / "poses").mkdir(exist_ok=True)
        write_kitti(root / "poses" / f"{number:02d}.txt", circle(count))
    return folder


def write_raw(root, count=4, cameras=(2,), size=(WIDTH, HEIGHT)):
    """Camera 0 moves as in `circle`, at 49° north, on a slope, with every sensor askew."""
    date = root / "2011_09_26"
    drive = date / "2011_09_26_drive_0001_sync"
    stamps = np.datetime64("2011-09-26T23:59:59.900000001") + np.arange(count) * np.timedelta64(104, "ms")
    for camera in cameras:
        write_numbered(drive / f"image_0{camera}/data", frames(count, camera, size), 10)
        (drive / f"image_0{camera}/timestamps.txt").write_text("".join(f"{t}\n".replace("T", " ") for t in stamps))
    R_rect, R_velo, R_imu = Rotation.from_rotvec([[0.01, -0.02, 0.01], [1.2, -1.2, 1.2], [0.02, 0, 0.01]]).as_matrix()
    rigs = {
        "velo_to_cam": pose_from(R_velo, np.r_[0, -0.08, -0.27]),
        "imu_to_velo": pose_from(R_imu, np.r_[-0.8, 0.3, -0.8]),
    }
    for name, T in rigs.items():
        (date / f"calib_{name}.txt").write_text(
            "calib_time: 15-Mar-2012 11:37:16\n" + line("R", T[:3, :3]) + line("T", T[:3, 3])
        )
    lines = [line(f"S_rect_0{n}", [WIDTH, HEIGHT]) + line(f"P_rect_0{n}", projection(n)) for n in range(4)]
    (date / "calib_cam_to_cam.txt").write_text(line("R_rect_00", R_rect) + "".join(lines))
    T_camera_imu = pose_from(R_rect, np.zeros(3)) @ rigs["velo_to_cam"] @ rigs["imu_to_velo"]
    T_earth_start = pose_from(Rotation.from_rotvec([0.05, -0.1, 2]).as_matrix(), np.zeros(3))
    (drive / "oxts/data").mkdir(parents=True)
    for index, T in enumerate(T_earth_start @ np.linalg.inv(T_camera_imu) @ circle(count) @ T_camera_imu):
        east, north = np.degrees(T[:2, 3] / 6378137) / [np.cos(np.radians(49)), 1]
        packet = [49 + north, 8 + east, 110 + T[2, 3], *Rotation.from_matrix(T[:3, :3]).as_euler("xyz"), *[0] * 24]
        (drive / f"oxts/data/{index:010d}.txt").write_text(" ".join(f"{value:.13f}" for value in packet) + "\n")
    return drive


def write_scan(drive, number, points, camera=2):
    """`points` are in that camera's frame. The drive is one of `write_raw`."""
    rows = [one.split(": ") for name in ("cam", "velo") for one in (drive.parent / f"calib_{name}_to_cam.txt").open()]
    known = {label: np.array(text.split(), float) for label, text in rows if label != "calib_time"}
    unrectified = (points + CENTRES[camera]) @ known["R_rect_00"].reshape(3, 3)
    scan = np.c_[(unrectified - known["T"]) @ known["R"].reshape(3, 3), np.ones(len(points))]
    (file := drive / f"velodyne_points/data/{number:010d}.bin").parent.mkdir(parents=True, exist_ok=True)
    scan.astype("<f4").tofile(file)
    return file
