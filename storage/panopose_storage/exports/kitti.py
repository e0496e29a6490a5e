"""Poses as the KITTI benchmark has them."""

from pathlib import Path

import numpy as np

from panopose.errors import PanoPoseError
from panopose_storage.exports.scene import Scene, Show
from panopose_storage.trajectory import write_kitti


def export_kitti(scene: Scene, folder: Path, show: Show) -> None:
    frames = scene.tracked.frames
    if len(lacking := np.setdiff1d(np.arange(len(frames)), scene.segment.frames)):
        raise PanoPoseError(
            f"{scene.sequence.location}: --export kitti needs a pose for every frame, and lacks {len(lacking)} of "
            f"{len(frames)}, first at {scene.tracked.name_of(lacking[0])}. "
            "Use trajectory.txt, or track an unbroken part with --start and --end."
        )
    for name, places in scene.tracked.by_source(scene.segment.frames).items():
        write_kitti(folder / f"{name or 'poses'}.txt", scene.segment.T_world_camera[places])
    show(1, 1)
