"""A coloured point cloud: dense with a model, else the tracked points."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from panopose.errors import PanoPoseError
from panopose.stereo.fusion import Cloud, fuse
from panopose.stereo.ranges import RangeMap
from panopose_storage.exports.dataset import covering_frames
from panopose_storage.exports.scene import Scene, Show, part_name

NETWORK_TOLERANCE = 0.15
"""A network's range in two frames differs by far more than stereo's."""
PROPERTIES = ("float x", "float y", "float z", "uchar red", "uchar green", "uchar blue")


def export_ply(scene: Scene, folder: Path, show: Show) -> None:
    clouds = [(cloud.points, cloud.colours) for cloud in (part.cloud(show) for part in scene.parts)]
    if not any(len(points) for points, _ in clouds):
        remedy = "Film while moving, or add a --model"
        raise PanoPoseError(f"{scene.sequence.location}: no point has a known depth for --export ply. {remedy}.")
    for part, (points, colours) in enumerate(clouds):
        if len(points):
            write_ply(folder / f"{part_name('points', part)}.ply", points, colours)


def fused_cloud(scene: Scene, show: Show) -> Cloud:
    """Of one part: what stereo measured, or the network's range if it measured nothing."""
    places, has_guesses = covering_frames(scene).tolist(), False

    def views(guessed: bool) -> Iterator[tuple[np.ndarray, np.ndarray, RangeMap]]:
        nonlocal has_guesses
        T_world_camera = scene.tracked.T_world_camera
        for done, (place, image, found) in enumerate(scene.ranges(places), 1):
            has_guesses |= bool(found.range[found.confidence == 0].any())
            yield T_world_camera[place], image, RangeMap(found.range, np.ones_like(found.range)) if guessed else found
            if not guessed:
                show(done, len(places))

    cloud = fuse(views(guessed=False), scene.depth_camera, min_views=min(2, len(places)))
    if len(cloud) or not has_guesses:
        return cloud
    return fuse(views(guessed=True), scene.depth_camera, NETWORK_TOLERANCE, min_views=1)


def write_ply(path: Path, points: np.ndarray, colours: np.ndarray) -> None:
    vertices = np.empty(len(points), [("point", "<f4", 3), ("colour", "u1", 3)])
    vertices["point"], vertices["colour"] = points, colours
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [*(f"property {name}" for name in PROPERTIES), "end_header", ""]
    path.write_bytes("\n".join(header).encode() + vertices.tobytes())
