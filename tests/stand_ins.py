"""Small renders under the names that the manual's examples use."""

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from panopose.geometry.camera import Equirectangular, Pinhole
from panopose.geometry.pose import pose_from
from panopose.render import hall, walk
from panopose.render.paths import drive
from panopose_storage.rendered import write_demo_drive, write_footage
from tests.clips import images, write_folder, write_video
from tests.drives import STREET
from tests.receivers import gpx_of, log_of
from tests.walks import film

DASH_CAMERA = Pinhole(1920, 1080, 1120, 1120, 960, 540)
GRAPH = "".join(
    f"EDGE_SE3:QUAT {i} {j} {j - i} 0 0 0 0 0 1 {' '.join(map(str, np.eye(6)[np.triu_indices(6)]))}\n"
    for i, j in [(0, 1), (1, 2), (0, 2)]
)


def write_stand_ins(folder):
    _write_site(folder)
    _write_drives(folder)
    write_folder(folder / "walks/first", images(16))
    write_footage(folder / "other", hall(1), walk(hall(1), 8), Equirectangular(128, 64))
    (folder / "graph.g2o").write_text(GRAPH)


def _write_site(folder):
    """A street, since GPS cannot place a room."""
    poses = drive([0.9] * 23)
    frames, seconds = film(poses, STREET), np.arange(len(poses))
    write_video(folder / "walk.mp4", frames, (1000 * seconds).tolist())
    write_video(folder / "back.mp4", frames[:11:-1])
    (folder / "walk.gpx").write_text(gpx_of(log_of(seconds, poses[:, :3, 3])))
    write_folder(folder / "photos", film(poses[[0, 6, 2, 8, 4]], STREET, Equirectangular(1024, 512)), suffix=".jpg")
    for name, frame in zip(["first.jpg", "second.jpg"], frames, strict=False):
        Image.fromarray(frame).save(folder / name)


def _write_drives(folder):
    R = Rotation.from_rotvec(np.linspace(-15, 30, 16)[:, None] * [0, 1, 0], degrees=True).as_matrix()
    bend = pose_from(R, np.cumsum(0.6 * R[:, :, 2], axis=0) - [0, 1.3, 0])
    size = DASH_CAMERA.width, DASH_CAMERA.height
    write_video(folder / "dash.mp4", [cv2.resize(one, size) for one in film(bend, STREET, DASH_CAMERA.resized(480))])
    odometry = write_demo_drive(folder, "tiny").rename(folder / "odometry")
    (odometry / "sequences/00").rename(odometry / "sequences/03")
    (odometry / "poses/00.txt").rename(odometry / "poses/03.txt")
