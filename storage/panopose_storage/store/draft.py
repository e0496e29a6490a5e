"""Writes one sequence. The steps run in this order, each in any process, and the parts of a step side by side:

`create`, `write_frames` (in parts), `write_ego_mask`, `measure_motion` (in parts), `seal`.

Masks of people may be added at any time after that.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise
from operator import call
from typing import Any, TypeVar

import numpy as np
import zarr
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.frames.ego_mask import SAMPLES, find_ego_mask
from panopose.frames.motion import Motion, MotionMeter
from panopose.frames.picture import both
from panopose.geometry.camera import Camera, parameters
from panopose.geometry.conventions import IGNORE, STANDARD
from panopose.metrics.kitti_depth import scored_pixels
from panopose.settings import DataSettings
from panopose.tracking.result import Tracked
from panopose.tracking.tours import verified_pairs
from panopose_storage.calibrating import Calibrated
from panopose_storage.files import all_of, digest, matching, shown
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.record import DepthFiles, Frame, Sequence, image_bytes, unwrapped
from panopose_storage.sources.video import Video
from panopose_storage.store.manifest import (
    VERSION,
    MaskKind,
    Summary,
    TrueDepth,
    address,
    read_attributes,
    write_attributes,
)
from panopose_storage.store.sequence import CODEC, SITE, StoredSequence, packed, read_frame, shard_key, write_shard
from panopose_storage.store.tour import Tour
from panopose_storage.store.truth import convention_of, depth_files
from panopose_storage.tracked import save_tracked

_SHARD_BYTES = 32 * 2**20
_MAX_SHARD_FRAMES = 32
_MAX_PARTS = 256
_PEOPLE_SHARD_FRAMES = 16
_CUT = Motion(rotation_deg=0, parallax_deg=0, change_deg=np.inf, is_cut=True)
_WIDE_STEP = Motion(rotation_deg=0, parallax_deg=30, change_deg=30, is_cut=False)
"""For a step too wide to measure: more parallax than a window asks for, so that its frames stay neighbours."""

T = TypeVar("T")


@dataclass
class Written:
    """What `seal` needs to know about the frames of one part."""

    names: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    pixel_sums: list[int] = field(default_factory=list)
    other_sums: list[int] = field(default_factory=list)
    depth_sums: dict[int, int] = field(default_factory=dict)
    """By the index of each frame whose depth can be scored."""
    bad_depth: dict[int, tuple[str, str]] = field(default_factory=dict)
    has_masks: bool = False


@dataclass(frozen=True)
class Draft:
    """A sequence on its way into a store. Nothing reads it until the manifest lists it."""

    store: UPath
    source: Sequence
    settings: DataSettings
    is_singles: bool = False

    @property
    def camera(self) -> Camera:
        return self.source.camera.resized(min(self.settings.width, self.source.camera.width))

    @property
    def camera_height(self) -> float | None:
        return self.settings.camera_height or self.source.camera_height

    @property
    def group(self) -> str:
        """Named by all that its content depends on, so that finished work is found again."""
        thinning = self.settings.min_motion_deg if self.source.is_video else None
        recipe = (self.source.location, self.source.fingerprint(), self.camera.width, thinning, self.settings.auto_mask)
        reading = [] if self.is_singles or self.source.is_video or self._reading == STANDARD else [self._reading]
        if isinstance(video := unwrapped(self.source), Video) and video.is_untagged_hd:
            reading.append("BT.709")  # not in the fingerprint, by which runs resume: poses hardly depend on it
        if depth := self._depth:
            reading.append(depth.content if isinstance(depth, TrueDepth) else depth.stamp)
        return f"{'singles' if self.is_singles else 'sequences'}/{digest(VERSION, *recipe, *reading)}"

    def sealed(self) -> Summary | None:
        attributes = read_attributes(self.store / self.group)
        return Summary.model_validate(attributes) if attributes else None

    def parts(self) -> list[tuple[int, int | None]]:
        """Frame ranges that share no shard. A video is one part, as its thinning is sequential."""
        if self.source.is_video:
            return [(0, None)]
        step = self._shard_frames * (1 + self.source.length // (self._shard_frames * _MAX_PARTS))
        return [(start, start + step) for start in range(0, self.source.length, step)]

    def create(self) -> None:
        """Start afresh, whatever an interrupted attempt left."""
        group = zarr.open_group(**address(self.store / self.group), mode="w")
        size = (self.camera.height, self.camera.width)
        arrays = [
            ("frames", (*size, 3), np.uint8, 0),
            ("masks", size, np.bool_, True),
            ("truth/range", size, np.float32, 0),
            *([("truth/depth", self._depth.size[::-1], np.float32, 0)] if self._depth else []),
        ]

        def create(array: tuple[str, tuple[int, ...], Any, Any]) -> None:
            name, shape, dtype, fill = array
            group.create_array(
                name,
                shape=(0 if self.source.is_video else self.source.length, *shape),
                dtype=dtype,
                chunks=(1, *shape),
                shards=(self._shard_frames, *shape),
                fill_value=fill,
                compressors=CODEC,
            )

        list(all_of(create, arrays, self.store))

    def write_frames(self, start: int, stop: int | None, on_decoded: Callable[[int], None]) -> Written:
        frames = _counted(self.source.frames(self.camera.width, start, stop), on_decoded)
        if self.source.is_video and self.settings.min_motion_deg:
            frames = _thinned(frames, self.camera, self.settings.min_motion_deg)
        written = Written()
        while self._write_shard(start + len(written.names), islice(frames, self._shard_frames), written):
            pass
        return written

    def write_ego_mask(self, written: list[Written]) -> MaskKind:
        """It is found beside the user's masks, which may hide only a face. Returns the kind in effect."""
        own: MaskKind = "user" if any(part.has_masks for part in written) else "none"
        if self.is_singles or not self.settings.auto_mask:
            return own
        frames = self._array("frames")
        samples = np.unique(np.linspace(0, frames.shape[0] - 1, SAMPLES).round())
        mask = find_ego_mask(self._each(lambda index: self._frame(frames, int(index)), samples), self.camera)
        if mask.all():
            return own
        self._write_whole("rig_mask", mask)
        return "both" if own == "user" else "automatic"

    def measure_motion(self, start: int, stop: int | None, mask: MaskKind) -> list[Motion]:
        """Of each frame in the range against the one before. It needs the mask: the operator shows no parallax."""
        if self.is_singles:
            return []
        if self._site:
            pairs, photos = set(verified_pairs(self._site)), range(self.source.length)[max(start - 1, 0) : stop]
            return [_WIDE_STEP if step in pairs else _CUT for step in pairwise(photos)]
        meter, frames, masks = MotionMeter(self.camera), self._array("frames"), self._array("masks")
        ego = self._array("rig_mask")[:] if mask in ("automatic", "both") else None
        indices = range(frames.shape[0])[max(start - 1, 0) : stop]
        read = self._each(lambda k: (self._frame(frames, k), masks[k] if mask in ("user", "both") else None), indices)
        views = (meter.view(image, both(own, ego)) for image, own in read)
        motions = (meter.between(first, second) for first, second in pairwise(views))
        return [_WIDE_STEP if motion.is_cut and self.source.is_unbroken else motion for motion in motions]

    def seal(self, written: list[Written], mask: MaskKind, motions: list[Motion]) -> Summary:
        names = [name for part in written for name in part.names]
        times = [time for part in written for time in part.times]
        cuts = [index for index, motion in enumerate(motions, start=1) if motion.is_cut]
        self._check_useful(len(names), len(cuts))
        parallax = np.zeros(len(names), np.float32)
        parallax[1 : len(motions) + 1] = [motion.parallax_deg for motion in motions]
        poses = self._true_poses()
        arrays = {
            "names": np.array(names, dtype=np.dtypes.StringDType()),
            "times": np.array(times, dtype=np.float64),
            "parallax_deg": parallax,
            **({} if poses is None else {"truth/T_world_camera": poses}),
        }
        list(all_of(lambda name: self._write_whole(name, arrays[name]), arrays, self.store))
        pixels = digest([value for part in written for value in part.pixel_sums])
        others = [value for part in written for value in part.other_sums]
        inherited = self.source.summary.pose_convention if isinstance(self.source, StoredSequence) else None
        summary = Summary(
            group=self.group,
            name=self.source.name,
            location=self.source.location,
            camera_model=self.camera.model,
            camera_parameters=parameters(self.camera),
            length=len(names),
            cuts=cuts,
            mask=mask,
            has_poses=poses is not None,
            pose_convention=inherited or self._reading,
            has_sparse_range=self.source.has_sparse_range,
            pool=self._pool,
            true_depth=self._depth_record(written),
            bad_depth={index: fault for part in written for index, fault in part.bad_depth.items()},
            lens=self.source.lens if isinstance(self.source, Calibrated) else None,
            pixels=pixels,
            content=digest(pixels, others, times, mask, parameters(self.camera), _checksum(parallax), _checksum(poses)),
        )
        if site := self._site:
            save_tracked(self.store / self.group / SITE, site)
            pairs, joined = verified_pairs(site), [_checksum(one.T_world_camera) for one in site.segments]
            left_out = [names[photo] for photo in np.setdiff1d(range(len(names)), pairs)]
            content = digest(summary.content, pairs, joined)
            summary = summary.model_copy(update={"pairs": pairs, "left_out": left_out, "content": content})
        write_attributes(self.store / self.group, summary)
        return summary

    @property
    def _site(self) -> Tracked | None:
        if isinstance(self.source, StoredSequence) and self.source.is_tour:
            return self.source.site()
        return self.source.site if isinstance(self.source, Tour) else None

    @property
    def _pool(self) -> str | None:
        if isinstance(self.source, StoredSequence):
            return self.source.summary.pool
        listing = folder.listing if isinstance(folder := unwrapped(self.source), ImageFolder) else None
        return listing.data_set if listing and listing.is_pooled else None

    @property
    def _depth(self) -> DepthFiles | TrueDepth | None:
        if isinstance(self.source, StoredSequence):
            return self.source.summary.true_depth
        return depth_files(self.source, self.settings.true_depth)

    def _true_depth(self, index: int, written: Written) -> np.ndarray | None:
        """None for a frame with nothing to score. A bad file costs only its own frame's truth."""
        depth = self._depth
        if isinstance(self.source, StoredSequence):
            if fault := self.source.summary.bad_depth.get(index):
                written.bad_depth[index] = fault
            return self.source.true_depth(index) if depth and index in depth.frames else None
        if not isinstance(depth, DepthFiles) or (path := depth.paths.get(index)) is None:
            return None
        try:
            if scored_pixels(z := depth.read(path)).any():
                return z
            why = "it has no depth in the part of the image that is scored. Copy it from KITTI's download again."
        except PanoPoseError as error:
            why = str(error).removeprefix(f"{shown(path)}: ")
        written.bad_depth[index] = shown(path), why
        return None

    def _depth_record(self, written: list[Written]) -> TrueDepth | None:
        sums = {index: value for part in written for index, value in part.depth_sums.items()}
        if not (sums and (depth := self._depth)):
            return None
        return TrueDepth(kind=depth.kind, camera=depth.camera, size=depth.size, frames=[*sums], content=digest(sums))

    @property
    def _reading(self) -> str:
        convention = convention_of(self.source, self.settings.pose_convention)
        return convention.name if convention else IGNORE

    def _true_poses(self) -> np.ndarray | None:
        convention = convention_of(self.source, self.settings.pose_convention)
        poses = self.source.true_poses() if convention else None
        return convention.to_ours(poses) if convention and poses is not None else None

    @property
    def _shard_frames(self) -> int:
        return min(max(_SHARD_BYTES // (3 * self.camera.width * self.camera.height), 1), _MAX_SHARD_FRAMES)

    def _check_useful(self, length: int, cuts: int) -> None:
        where = self.source.location
        if length < 2 and not self.is_singles:
            raise PanoPoseError(f"{where}: the view never changes. Give footage from a moving camera.")
        if cuts == length - 1 > 0:
            raise PanoPoseError(
                f"{where}: no frame shows the same scene as the one before it. Give frames that are closer together"
                + ("; unrelated panoramas go in --singles." if self.camera.wraps else ".")
            )

    def _write_shard(self, start: int, frames: Iterable[Frame], written: Written) -> bool:
        """Returns whether there were any. Black frames are written too, so that they differ from a lost shard."""
        chunks, masks, ranges = [], [], []
        for frame in frames:
            chunks.append(packed(frame.image))
            masks.append(frame.mask)
            ranges.append(self.source.true_range(frame.index, self.camera.width))
            written.names.append(frame.name)
            written.times.append(frame.time)
            written.pixel_sums.append(_checksum(frame.image))
            written.other_sums += [_checksum(masks[-1]), _checksum(ranges[-1])]
            written.has_masks |= frame.mask is not None
        if chunks:
            writes = [
                lambda: write_shard(self._frames_folder, self._grown("frames", start + len(chunks)), start, chunks),
                lambda: self._write_rows("masks", start, masks),
                lambda: self._write_rows("truth/range", start, ranges),
            ]
            list(all_of(call, writes, self.store))
        depths = [self._true_depth(index, written) for index in range(start, start + len(chunks))]
        if chunks and self._depth:
            written.depth_sums |= {index: _checksum(z) for index, z in enumerate(depths, start) if z is not None}
            self._write_rows("truth/depth", start, depths)
        return bool(chunks)

    def _write_rows(self, name: str, start: int, rows: list[np.ndarray | None]) -> None:
        array = self._grown(name, stop := start + len(rows))
        if any(row is not None for row in rows):
            blank = np.full(array.shape[1:], array.fill_value, array.dtype)
            array[start:stop] = np.stack([blank if row is None else row for row in rows])

    def _grown(self, name: str, length: int) -> Any:
        if length > (array := self._array(name)).shape[0]:
            array.resize((length, *array.shape[1:]))
        return array

    def _each(self, read: Callable[[Any], T], indices: Iterable[Any]) -> Iterator[T]:
        return all_of(read, indices, self.store, image_bytes(self.camera))

    def _frame(self, frames: zarr.Array, index: int) -> np.ndarray:
        return read_frame(self._frames_folder, frames, index)

    @cached_property
    def _frames_folder(self) -> UPath:
        return self.store / self.group / "frames"

    def _write_whole(self, name: str, values: np.ndarray) -> None:
        zarr.create_array(**address(self.store / self.group / name), data=values, chunks=values.shape, overwrite=True)

    def _array(self, name: str) -> Any:
        return zarr.open_array(**address(self.store / self.group / name), mode="r+")


@dataclass(frozen=True)
class PeopleDraft:
    """The masks that `sequence.people` names, shard by shard. Each shard is there whole or not at all."""

    sequence: StoredSequence

    def is_whole(self) -> bool:
        return (self._folder / "zarr.json").exists() and not self.missing()

    def missing(self) -> list[range]:
        """The frames of each shard that is not written yet."""
        there = {path.name for path in matching(self._folder, ["c.*"])}
        rows = range(0, len(self._frames), _PEOPLE_SHARD_FRAMES)
        return [self._frames[row:][:_PEOPLE_SHARD_FRAMES] for row in rows if shard_key(self._array, row) not in there]

    def write(self, frames: range, chunks: list[bytes]) -> None:
        write_shard(self._folder, self._array, self._frames.index(frames[0]), chunks)

    @property
    def _frames(self) -> range:
        assert self.sequence.people
        return range(0, self.sequence.length, self.sequence.people.every)

    @property
    def _folder(self) -> UPath:
        assert self.sequence.people
        return self.sequence.store / self.sequence.summary.group / self.sequence.people.array

    @cached_property
    def _array(self) -> zarr.Array:
        if (self._folder / "zarr.json").exists():
            return zarr.open_array(**address(self._folder), mode="r")
        size = (self.sequence.camera.height, self.sequence.camera.width)
        return zarr.create_array(
            **address(self._folder),
            shape=(len(self._frames), *size),
            dtype=np.bool_,
            chunks=(1, *size),
            shards=(_PEOPLE_SHARD_FRAMES, *size),
            fill_value=True,
            compressors=CODEC,
            chunk_key_encoding={"name": "default", "separator": "."},  # so that one listing finds all its shards
        )


def _thinned(frames: Iterable[Frame], camera: Camera, min_motion_deg: float) -> Iterator[Frame]:
    """Each frame is compared with the last one kept, so slow motion adds up."""
    meter, kept = MotionMeter(camera), None
    for frame in frames:
        view = meter.view(frame.image, frame.mask)
        if kept is None or meter.between(kept, view).change_deg >= min_motion_deg:
            kept = view
            yield frame


def _counted(frames: Iterable[Frame], on_decoded: Callable[[int], None], every: int = 16) -> Iterator[Frame]:
    count = 0
    for count, frame in enumerate(frames, start=1):
        yield frame
        if count % every == 0:
            on_decoded(every)
    on_decoded(count % every)


def _checksum(values: np.ndarray | None) -> int:
    return -1 if values is None else zlib.crc32(np.ascontiguousarray(values).data)
