"""Rendered footage on disk, with its truth: a walk as a folder of frames, a drive in KITTI's layout."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from panopose.geometry.camera import Camera, Equirectangular, Pinhole
from panopose.geometry.pose import invert
from panopose.prefetch import in_threads
from panopose.render import Scene, hall, render_frame, walk
from panopose.render.lit.world import World
from panopose.render.paths import avenue, drive
from panopose_storage.files import Location, replacing, write_file
from panopose_storage.trajectory import write_tum

DEMO_SEED = 0
DEMO_HOUSE = 89
"""The seeds of the hall and of the house. The base model has seen neither. The house was chosen by eye."""
DEMO_SIZES = {"tiny": (16, 128), "quick": (120, 512), "standard": (120, 1024), "paper": (120, 1024)}
DRIVE_SIZES = {"tiny": (30, 320), "quick": (160, 640), "paper": (160, 1280)}
"""Frames and their width, for each preset."""
FRAME_RATE = 10
POSES = "poses.txt"
"""Written last."""
CALIBRATION = "sequences/00/calib.txt"
"""Written last, since it makes a folder a drive."""
RENDER_THREADS = 4
RANGE_STEPS_PER_METRE = 256


def demo_place(preset: str) -> str:
    """`tiny` walks through a hall, whose renderer need not be compiled."""
    return "hall" if preset == "tiny" else "house"


def write_demo_footage(folder: Location, preset: str) -> Location:
    """Render the demo's walk into a folder below `folder`, unless it is there already, and return that."""
    frames, width = DEMO_SIZES[preset]
    footage = folder / f"{demo_place(preset)}-{preset}"
    if not (footage if isinstance(footage, Path) else footage / POSES).exists():
        partial = footage.with_name(f".partial-{footage.name}") if isinstance(footage, Path) else footage
        camera = Equirectangular(width, width // 2)
        if demo_place(preset) == "hall":
            scene = hall(DEMO_SEED)
            write_footage(partial, scene, walk(scene, frames), camera)
        else:
            from panopose.render.places import house, walk_through

            place = house(DEMO_HOUSE)
            write_footage(partial, place.world, walk_through(place, frames), camera)
        if isinstance(partial, Path):
            partial.rename(str(footage))  # only whole footage gets its name
    return footage


def write_footage(folder: Location, scene: Scene | World, T_world_camera: np.ndarray, camera: Camera) -> None:
    """Render a frame for each pose, and write `frames/`, `depth/` and `poses.txt`."""
    render = _renderer(scene)

    def write_frame(index: int) -> None:
        image, ranges = render(T_world_camera[index], camera)
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
        png = cv2.imencode(".png", (ranges * RANGE_STEPS_PER_METRE).round().astype(np.uint16))[1]
        (folder / "frames" / f"{index:06d}.jpg").write_bytes(jpeg.tobytes())
        (folder / "depth" / f"{index:06d}.png").write_bytes(png.tobytes())

    for part in ("frames", "depth"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    in_threads(write_frame, range(len(T_world_camera)), RENDER_THREADS)
    with replacing(folder / POSES) as partial:
        write_tum(partial, np.arange(len(T_world_camera), dtype=float), T_world_camera)


def _renderer(scene: Scene | World) -> Callable[[np.ndarray, Camera], tuple[np.ndarray, np.ndarray]]:
    if isinstance(scene, Scene):
        return lambda T_world_camera, camera: render_frame(scene, T_world_camera, camera)
    from panopose.render.lit.tracer import Tracer  # it imports numba

    return Tracer(scene).render


def write_demo_drive(folder: Location, preset: str) -> Location:
    """Render the drive into a folder below `folder`, unless it is there already, and return that."""
    if not ((root := folder / f"avenue-{preset}") / CALIBRATION).exists():
        write_drive(root, *DRIVE_SIZES[preset])
    return root


def drive_poses(frames: int) -> np.ndarray:
    return drive(0.35 + 0.1 * np.sin(np.arange(frames - 1) / 7))


def write_drive(root: Location, frames: int, width: int) -> None:
    sequence, truth = (root / CALIBRATION).parent, root / "poses" / "00.txt"
    camera, scene, T_world_camera = Pinhole(320, 96, 186, 186, 160, 45).resized(width), avenue(), drive_poses(frames)

    def write_frame(index: int) -> None:
        image = np.ascontiguousarray(render_frame(scene, T_world_camera[index], camera)[0])
        (sequence / "image_2" / f"{index:06d}.jpg").write_bytes(simplejpeg.encode_jpeg(image, 95))

    for made in (sequence / "image_2", truth.parent):
        made.mkdir(parents=True, exist_ok=True)
    in_threads(write_frame, range(frames), RENDER_THREADS)
    truth.write_text("".join(map(_line, (invert(T_world_camera[0]) @ T_world_camera)[:, :3])))
    (sequence / "times.txt").write_text("".join(map(_line, np.arange(frames) / FRAME_RATE)))
    projection = [[camera.fx, 0, camera.cx - 0.5, 0], [0, camera.fy, camera.cy - 0.5, 0], [0, 0, 1, 0]]
    write_file(root / CALIBRATION, "".join(f"P{k}: {_line(projection)}" for k in range(4)))


def _line(numbers: object) -> str:
    return " ".join(f"{number:.9e}" for number in np.ravel(numbers)) + "\n"  # type: ignore[call-overload]
