"""The masks of people and the range of one part's frames, each made once and kept, however many exports ask."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.prefetch import mapped_ahead
from panopose.stereo.ranges import RangeMap
from panopose.tracking.guide import Network
from panopose.tracking.result import Segment, Tracked
from panopose_storage.exports.dense.kept import KeptFrames, packed, poses_digest, unpacked
from panopose_storage.exports.dense.pipeline import Job, Reader, Slots, Step, Work, run, thread_count
from panopose_storage.files import REQUESTS_AT_ONCE, Location, digest
from panopose_storage.sources.picking import Several, refined_camera, tracked_frames
from panopose_storage.sources.record import Frame, Sequence, resize_image, resize_mask

if TYPE_CHECKING:
    from panopose.segmentation.segmenter import Segmenter
    from panopose.stereo.completion import Completion
    from panopose.stereo.stereo import Stereo

VERSION = 1
"""Of stereo and the segmenter. What another version kept is not used."""
MASK_WIDTH = 1024
"""Whatever `depth_width` is, so that another one needs no new masks."""
PEOPLE, SKY = 1, 2
"""In a frame's labels."""


@dataclass(frozen=True)
class Dense:
    """Of the first segment of `tracked`. Places ascend. What `work` has done is read without decoding the footage."""

    sequence: Sequence | Several
    tracked: Tracked
    width: int
    folder: Location
    """Where the work is kept."""
    segmenter: Callable[[], Segmenter | None] = lambda: None
    """Called only when there is work, since it imports torch."""
    model: Network | None = None
    _held: dict[int, int] = field(default_factory=dict, init=False)
    """The slot of each place's image."""
    _images: Slots = field(default_factory=Slots, init=False)

    @property
    def camera(self) -> Camera:
        return self._camera_at(self.width)

    @cached_property
    def key(self) -> str:
        """Changes with all that the range depends on."""
        return digest(self._masks_key, self.camera.width, self.model is not None)

    @property
    def frame_width(self) -> int:
        """Of the frames that `work` is given."""
        return self._camera_at(max(self.width, MASK_WIDTH)).width

    def labels(self, places: list[int]) -> Iterator[np.ndarray | None]:
        """`PEOPLE`, `SKY` or 0 in each pixel, at most `MASK_WIDTH` wide. None if there is no segmenter."""
        if not self.segmenter():
            return iter([None] * len(places))
        run([self.work(labels=places)], self._frames)
        return mapped_ahead(self._labels.read, places, self._readers)

    def maps(self, places: list[int]) -> Iterator[RangeMap]:
        if not self._has_range:
            return (RangeMap.unknown(self.camera) for _ in places)
        run([self.work(ranges=places)], self._frames)
        return mapped_ahead(lambda place: unpacked(self._maps.read(place)), places, self._readers)

    def ranges(self, places: list[int]) -> Iterator[tuple[np.ndarray, RangeMap]]:
        """With each frame's RGB image. Both have the size of `camera`."""
        run([self.work(ranges=places, images=places)], self._frames)
        return zip((self._images.get(self._held[place]) for place in places), self.maps(places), strict=True)

    def finished(self, after: Collection[int] = ()) -> list[int]:
        """The places whose range is kept, `after` the work for those."""
        frames = self._segment.frames.tolist()
        return sorted(self._maps.among(frames) | set(frames).intersection(after)) if self._has_range else []

    def work(self, ranges: Collection[int] = (), labels: Collection[int] = (), images: Collection[int] = ()) -> Work:
        """What is left to do for those places. Range and labels are kept, and images are held while this lives."""
        ranged = set(ranges) - self._maps.among(ranges) if ranges and self._has_range else set()
        is_masked = bool((ranged or labels) and self.segmenter())
        everyone = set(self._segment.frames.tolist())
        labelled = self._labels.among(everyone if ranged else labels) if is_masked else set()
        measured = self._measured.among(everyone) if ranged else set()
        unlabelled, unheld = set(labels) - labelled if is_masked else set(), set(images) - self._held.keys()
        slots = {place: slot for slot, place in enumerate(sorted(unheld), max(self._held.values(), default=-1) + 1)}

        def picture(place: int, frame: Frame) -> np.ndarray:
            found = None
            if is_masked and (ranged or place in unlabelled):
                found = self._labels.read(place) if place in labelled else self._labelled(place, frame.image)
            stacked = self._stacked(place, frame, found)
            if place in slots:
                self._held[place] = self._images.put(slots[place], _picture(stacked).image)
            return stacked

        def measuring(place: int) -> Step:
            if place in measured:
                return Step([], lambda _: self._measured.read(place))
            return Step([place, *self._stereo.neighbours(place)], lambda stacked: self._measure(place, stacked))

        def job(place: int) -> Job:
            if place not in ranged:
                return Job([place], lambda *_: None)
            partners = self._completion.partners(place) if self.model else []
            witnesses = [place, *self._stereo.witnesses(place)] if self._is_stereo else []
            return Job([place, *partners], partial(self._finish, place), witnesses)

        return Work({place: job(place) for place in ranged | unlabelled | unheld}, everyone, picture, measuring)

    def _labelled(self, place: int, image: np.ndarray) -> np.ndarray:
        segmenter, camera = self.segmenter(), self._camera_at(MASK_WIDTH)
        assert segmenter
        down = self._T_world_camera[place, 1, :3] if self._segment.is_level else None
        found = segmenter(resize_image(image, camera), camera, down)
        self._labels.write(place, labels := np.where(found.people, PEOPLE, SKY * found.sky).astype(np.uint8))
        return labels

    def _stacked(self, place: int, frame: Frame, labels: np.ndarray | None) -> np.ndarray:
        """The image, with a fourth channel that is 1 where it shows scene that can have a range."""
        mask = self._ego_masks[source.name if (source := self.tracked.source_of(place)) else ""]
        for other in (frame.mask, None if labels is None else labels == 0):
            mask = mask if other is None else mask & resize_mask(other, self.camera)
        return np.dstack([resize_image(frame.image, self.camera), mask])

    def _measure(self, place: int, stacked: Reader) -> np.ndarray:
        self._measured.write(place, planes := packed(self._stereo.measure(place, lambda one: _picture(stacked(one)))))
        return planes

    def _finish(self, place: int, stacked: Reader, planes: Reader) -> None:
        found = RangeMap.unknown(self.camera)
        if self._is_stereo:
            found = self._stereo.check(place, lambda one: unpacked(planes(one)))
        if self.model:
            found = self._completion.complete(place, lambda one: _picture(stacked(one)), found)
        self._maps.write(place, packed(found))

    def _frames(self, places: list[int]) -> Iterator[Frame]:
        return tracked_frames(self.sequence, self.tracked, self.frame_width, places)

    def _camera_at(self, width: int) -> Camera:
        return refined_camera(self.sequence, self.tracked).resized(min(width, self.tracked.camera.width))

    @property
    def _readers(self) -> int:
        return thread_count() if isinstance(self.folder, Path) else REQUESTS_AT_ONCE

    @property
    def _segment(self) -> Segment:
        return self.tracked.segments[0]

    @cached_property
    def _is_stereo(self) -> bool:
        return self._segment.moves and not (self.model and self.tracked.network_unit)

    @property
    def _has_range(self) -> bool:
        return self._is_stereo or self.model is not None

    @cached_property
    def _stereo(self) -> Stereo:
        from panopose.stereo.stereo import Stereo  # `track` without range need not wait for its compiler

        return Stereo(self._segment, self.camera)

    @cached_property
    def _completion(self) -> Completion:
        from panopose.stereo.completion import Completion

        def first() -> Picture:
            return Picture(resize_image(next(self._frames([int(self._segment.frames[0])])).image, self.camera))

        assert self.model
        return Completion(self.model, self.tracked, self.camera, first)

    @cached_property
    def _T_world_camera(self) -> np.ndarray:
        return self.tracked.T_world_camera

    @cached_property
    def _ego_masks(self) -> dict[str, np.ndarray]:
        """By the source's name."""
        masks = {one.name: one.ego_mask for one in self.tracked.sources} or {"": self.tracked.ego_mask}
        whole = np.ones((self.camera.height, self.camera.width), bool)
        return {name: whole if mask is None else resize_mask(mask, self.camera) for name, mask in masks.items()}

    @cached_property
    def _masks_key(self) -> str:
        """The record of `--out` vouches for the footage, the user's masks and the model."""
        segmenter = self.segmenter()
        return digest(VERSION, poses_digest(self._segment), segmenter.digest if segmenter else None)

    @property
    def _labels(self) -> KeptFrames:
        return KeptFrames(self.folder / f"masks-{self._masks_key}")

    @property
    def _measured(self) -> KeptFrames:
        return KeptFrames(self.folder / f"measured-{self.key}")

    @property
    def _maps(self) -> KeptFrames:
        return KeptFrames(self.folder / f"range-{self.key}")


def _picture(stacked: np.ndarray) -> Picture:
    return Picture(cv2.cvtColor(stacked, cv2.COLOR_RGBA2RGB), stacked[..., 3] > 0)
