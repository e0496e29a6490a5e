"""The network's range in every posed frame."""

import io
from pathlib import Path

import numpy as np

from panopose_storage.exports.scene import Scene, Show, part_name


def export_depth(scene: Scene, folder: Path, show: Show) -> None:
    done, total = 0, sum(len(part.segment.frames) for part in scene.parts)
    for number, part in enumerate(scene.parts):
        assert part.ranges
        (own := folder / part_name("part", number) if number else folder).mkdir(exist_ok=True)
        for place, _, range_ in part.ranges(part.segment.frames.tolist()):
            file = io.BytesIO()  # NumPy's own writing does not say that a disk is full
            np.save(file, np.where(np.isfinite(range_), range_, 0).astype(np.float32))
            (own / f"{scene.tracked.frames[place].index:06d}.npy").write_bytes(file.getbuffer())
            show(done := done + 1, total)
