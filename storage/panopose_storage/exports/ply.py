"""The fused cloud of each part, with colours and normals."""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np

from panopose.errors import PanoPoseError
from panopose.stereo.fusion import Cloud, fuse
from panopose.stereo.ranges import RangeMap
from panopose_storage.exports.dataset import covering_frames
from panopose_storage.exports.scene import Scene, Show, part_name, phases
from panopose_storage.exports.together import Wanted, Writing

NETWORK_TOLERANCE = 0.15
"""A network's range in two frames differs by far more than stereo's."""


def export_ply(scene: Scene, folder: Path, show: Show) -> Writing[None]:
    yield reduce(or_, map(wanted_for_cloud, scene.parts))
    clouds = list(map(Scene.cloud, scene.parts, phases(show, len(scene.parts))))
    if not any(clouds):
        remedy = "Film while moving" + ", or add a --model" * scene.camera.wraps
        raise PanoPoseError(f"{scene.sequence.location}: no point has a known depth for --export ply. {remedy}.")
    for part, cloud in enumerate(clouds):
        if cloud:
            write_ply(folder / f"{part_name('points', part)}.ply", cloud.points, cloud.colours, cloud.normals)


def wanted_for_cloud(scene: Scene) -> Wanted:
    """Of one part."""
    places = frozenset(() if scene.fused else _covering(scene))
    return Wanted(ranges=places, images=places)


def _covering(scene: Scene) -> list[int]:
    return scene.shared(covering_frames, lambda: covering_frames(scene).tolist())


def fused_cloud(scene: Scene, show: Show) -> Cloud:
    """Of one part: what stereo measured, or the network's range if it measured nothing."""
    places, has_guesses = _covering(scene), False

    def views(guessed: bool) -> Iterator[tuple[np.ndarray, np.ndarray, RangeMap]]:
        nonlocal has_guesses
        T_world_camera = scene.tracked.T_world_camera
        for done, (place, image, found) in enumerate(scene.ranges(places), 1):
            has_guesses |= bool(found.range[found.confidence == 0].any())
            yield T_world_camera[place], image, RangeMap.guessed(found.range) if guessed else found
            if not guessed:
                show(done, len(places))

    cloud = fuse(views(guessed=False), scene.depth_camera, min_views=min(2, len(places)))
    if len(cloud) or not has_guesses:
        return cloud
    return fuse(views(guessed=True), scene.depth_camera, NETWORK_TOLERANCE, min_views=1)


def write_ply(path: Path, points: np.ndarray, colours: np.ndarray, normals: np.ndarray | None = None) -> None:
    """The properties are in the order of COLMAP's `fused.ply`."""
    floats = dict(zip("xyz", points.T, strict=True))
    if normals is not None:
        floats |= zip(("nx", "ny", "nz"), normals.T, strict=True)
    bytes_ = dict(zip(("red", "green", "blue"), colours.T, strict=True))
    vertices = np.empty(len(points), [(name, "<f4") for name in floats] + [(name, "u1") for name in bytes_])
    for name, column in (floats | bytes_).items():
        vertices[name] = column
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    header += [f"property {'float' if name in floats else 'uchar'} {name}" for name in floats | bytes_]
    with path.open("wb") as file:
        file.writelines(["\n".join([*header, "end_header", ""]).encode(), vertices.data])
