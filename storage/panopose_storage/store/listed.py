"""Where a store has the frames that a list names, and why it lacks the others."""

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import PurePosixPath

from panopose_storage.sources.data_sets.kitti_lists import ListedFrame, drive_of
from panopose_storage.store.sequence import StoredSequence


@dataclass
class Listed:
    name: str
    count: int
    found: dict[StoredSequence, list[int]] = field(default_factory=dict)
    """The indices of those that can be scored."""
    missing: list[tuple[str, str]] = field(default_factory=list)
    """A drive's name, and which of its frames cannot be scored and why."""


def find_listed(name: str, frames: list[ListedFrame], held_out: list[StoredSequence]) -> Listed:
    listed = Listed(name, len(frames))
    raw = [one for one in reversed(held_out) if "_drive_" in PurePosixPath(one.location).name]
    drives = {drive_of(one.location): one for one in raw}
    for (drive, camera), own in groupby(frames, lambda frame: frame[:2]):
        sequence, lacking = drives.get(drive), dict[str, list[str]]()
        places = {int(PurePosixPath(one).stem): k for k, one in enumerate(sequence.names() if sequence else [])}
        for frame in own:
            if why := _why_not(sequence, camera, index := places.get(frame.number)):
                lacking.setdefault(why, []).append(str(frame.number))
            elif sequence and index is not None:
                listed.found.setdefault(sequence, []).append(index)
        listed.missing += [
            (drive, f"{name}: frame{'s' * (len(numbers) > 1)} {', '.join(numbers)} of {drive}: {why}.")
            for why, numbers in lacking.items()
        ]
    return listed


def _why_not(sequence: StoredSequence | None, camera: int, index: int | None) -> str | None:
    if sequence is None:
        return "the test footage lacks that drive"
    if index is None:
        return "no such image"
    if not (depth := sequence.summary.true_depth):
        return "the drive has neither Velodyne scans nor the benchmark's PNGs"
    if depth.camera != camera:
        return f"listed for camera {camera}, and the drive is read from camera {depth.camera}"
    if index not in depth.frames:
        return "no Velodyne scan" if depth.kind == "scans" else "no PNG in the depth benchmark"
    return None
