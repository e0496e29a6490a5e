"""Where footage has the frames that a list names, and why it lacks the others."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from panopose.errors import PanoPoseError
from panopose_storage.sources.data_sets.kitti_lists import ListedFrame, drive_of
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.record import DepthFiles, Sequence, unwrapped
from panopose_storage.store.manifest import TrueDepth
from panopose_storage.store.sequence import StoredSequence

S = TypeVar("S", bound=Sequence)


@dataclass
class Listed:
    name: str
    count: int
    found: dict[StoredSequence, list[int]] = field(default_factory=dict)
    """The indices of those that can be scored."""
    missing: list[tuple[str, str]] = field(default_factory=list)
    """A drive's name, and which of its frames cannot be scored and why."""

    def shortfall(self, where: str) -> str:
        """For a verdict. The `missing` frames are named in `where`."""
        count = sum(map(len, self.found.values()))
        return f"Only {count} of the {self.count} frames of {self.name} can be scored; the {where} names the others."


class _Lack(NamedTuple):
    why: str
    remedy: str


_NO_DRIVE = _Lack("the test footage lacks that drive", "Name the folder of KITTI's raw drives too.")
_NO_IMAGE = _Lack("no such image", "Check the list's numbers, or copy the whole drive.")


def find_listed(name: str, frames: list[ListedFrame], held_out: list[StoredSequence]) -> Listed:
    listed, lacking = Listed(name, len(frames)), dict[tuple[str, str], list[str]]()
    for frame, place in _places(frames, held_out):
        if isinstance(place, _Lack):
            lacking.setdefault((frame.drive, place.why), []).append(str(frame.number))
        else:
            listed.found.setdefault(place[0], []).append(place[1])
    listed.missing = [
        (drive, f"{name}: frame{'s' * (len(numbers) > 1)} {', '.join(numbers)} of {drive}: {why}.")
        for (drive, why), numbers in lacking.items()
    ]
    return listed


def check_scorable(lists: dict[str, list[ListedFrame]], held_out: list[S], skips: str = "") -> None:
    """Or other frames would be scored in a list's place. Until footage is stored, its files pass for sound."""
    for name, frames in lists.items():
        lacks = [(frame, place) for frame, place in _places(frames, held_out) if isinstance(place, _Lack)]
        if len(lacks) == len(frames):
            frame, lack = min(lacks, key=lambda one: (one[1] == _NO_DRIVE, one[1] == _NO_IMAGE))
            raise PanoPoseError(
                f"{name}: none of its frames can be scored. Frame {frame.number} of {frame.drive}: {lack.why}. "
                f"{lack.remedy}{skips * (lack == _NO_DRIVE)}"
            )


def _places(frames: list[ListedFrame], held_out: Iterable[S]) -> Iterator[tuple[ListedFrame, tuple[S, int] | _Lack]]:
    """A drive may be there more than once, with other cameras or frames."""
    raw = [(drive_of(one.location), one) for one in held_out if "_drive_" in PurePosixPath(one.location).name]
    for drive, own in groupby(frames, lambda frame: frame.drive):
        copies = [(one, _indices(one)) for its, one in raw if its == drive]
        for frame in own:
            having = [(one, indices[frame.number]) for one, indices in copies if frame.number in indices]
            places = [_why_not(one, frame.camera, index) or (one, index) for one, index in having]
            yield frame, min(places or [_NO_IMAGE if copies else _NO_DRIVE], key=lambda one: isinstance(one, _Lack))


def _indices(sequence: Sequence) -> dict[int, int]:
    stems = (PurePosixPath(name).stem for name in sequence.names())
    return {int(stem): index for index, stem in enumerate(stems) if stem.isdecimal()}


def _why_not(sequence: Sequence, camera: int, index: int) -> _Lack | None:
    depths: tuple[DepthFiles | TrueDepth, ...] = ()
    if isinstance(inner := unwrapped(sequence), ImageFolder):
        depths = inner.depths
    elif isinstance(inner, StoredSequence) and inner.summary.true_depth:
        depths = (inner.summary.true_depth,)
    if depths and depths[0].camera != camera:
        why = f"listed for camera {camera}, and the drive is read from camera {depths[0].camera}"
        return _Lack(why, f"Name the drive's image_0{camera} folder in place of the drive.")
    if isinstance(inner, StoredSequence) and (fault := inner.summary.bad_depth.get(index)):
        return _Lack("its true depth cannot be used", ": ".join(fault))
    if not depths:
        why = "the drive has neither Velodyne scans nor the benchmark's PNGs"
        return _Lack(why, "Add its velodyne_points folder and calib_velo_to_cam.txt.")
    if any(index in one.frames for one in depths):
        return None
    if depths[-1].kind == "scans":
        return _Lack("no Velodyne scan", "Copy the drive's velodyne_points folder again.")
    return _Lack("no PNG in the depth benchmark", "Score against the drive's scans: --set data.true_depth=scans.")
