"""A store: footage as sharded Zarr v3, with its split. `docs/formats.md` has the format."""

from collections.abc import Container
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath

from upath import UPath

from panopose_storage.files import digest, to_path
from panopose_storage.sources.data_sets.kitti_lists import ListedFrame
from panopose_storage.store.listed import Listed, find_listed
from panopose_storage.store.manifest import Manifest, People, read_manifest
from panopose_storage.store.sequence import StoredSequence
from panopose_storage.store.split import Part, Split

__all__ = ["Span", "Split", "Store", "StoredSequence"]


@dataclass(frozen=True)
class Span:
    """Two or more consecutive frames on one side of the split, with no cut among them."""

    sequence: StoredSequence
    start: int
    stop: int


@dataclass(frozen=True)
class Store:
    """The store as it was when it was opened."""

    path: UPath
    manifest: Manifest
    apart: tuple[frozenset[str], ...] = ()
    """Groups of locations that are each evaluated as if the others were not there."""

    @classmethod
    def open(cls, path: str | Path | UPath) -> "Store":
        return cls(to_path(path), read_manifest(to_path(path)))

    @property
    def sequences(self) -> list[StoredSequence]:
        return [StoredSequence(self.path, one, self.manifest.people.get(one.group)) for one in self.manifest.sequences]

    @property
    def singles(self) -> list[StoredSequence]:
        """Sets of unrelated panoramas. They are only ever trained on."""
        return [StoredSequence(self.path, summary) for summary in self.manifest.singles]

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """The name of each clip that the latest preprocessing left out, and why."""
        return self.manifest.skipped

    @property
    def left_out(self) -> list[tuple[str, str]]:
        """The same for the photos of tours."""
        why = "no other photo confirms a place for it, so it is in no pair."
        photos = ((one, name) for one in self.manifest.sequences for name in one.left_out)
        return [(f"{one.name}/{name}", f"{one.location}/{name}: {why}") for one, name in photos]

    @property
    def bad_depth(self) -> list[tuple[str, str]]:
        """The same for scans and depth PNGs. A drive's files with one fault are named together."""
        files: dict[tuple[str, str], list[str]] = {}
        for one in self.manifest.sequences:
            for path, why in one.bad_depth.values():
                alike = files.setdefault((one.name, why), [])
                alike.append(PurePosixPath(path).name if alike else path)
        kept = "Only that true depth is left out."
        return [(name, f"{', '.join(alike)}: {why} {kept}") for (name, why), alike in files.items()]

    @property
    def held_out(self) -> list[StoredSequence]:
        """The sequences that are test footage from end to end."""
        sides = {group: {part.split for part in parts} for group, parts in self.manifest.parts.items()}
        return [one for one in self.sequences if sides[one.summary.group] == {"test"}]

    def listed(self) -> list[Listed]:
        """For each list of frames, what the sequences that are wholly held out have of it."""
        return [find_listed(name, frames, self.held_out) for name, frames in self.manifest.lists.items()]

    @property
    def unused(self) -> list[tuple[str, str]]:
        """All that was given and is of no use: clips, photos, true depth, and listed frames that cannot be scored."""
        missing = (one for listed in self.listed() for one in listed.missing)
        return [*self.skipped, *self.left_out, *self.bad_depth, *missing]

    def with_lists(self, lists: dict[str, list[ListedFrame]]) -> "Store":
        """With those in place of its own. Nothing is written."""
        return Store(self.path, self.manifest.model_copy(update={"lists": lists}))

    def at_height(self, camera_height: float | None) -> "Store":
        """With that height, if there is one, in place of each sequence's own. Nothing is written."""
        sequences = [one.at_height(camera_height or one.camera_height) for one in self.manifest.sequences]
        return Store(self.path, self.manifest.model_copy(update={"sequences": sequences}))

    def with_people(self, by_content: dict[str, People]) -> "Store":
        """With those masks of people in place of its own. Nothing is written."""
        people = {one.group: by_content[one.content] for one in self.manifest.sequences if one.content in by_content}
        return Store(self.path, self.manifest.model_copy(update={"people": people}))

    def only(self, locations: Container[str]) -> "Store":
        """Without its other sequences. Nothing is written."""
        sequences = [one for one in self.manifest.sequences if one.location in locations]
        return Store(self.path, self.manifest.model_copy(update={"sequences": sequences}))

    def all_held_out(self) -> "Store":
        """With every frame in the test split. Nothing is written."""
        parts = {one.group: [Part(0, one.length, "test")] for one in self.manifest.sequences}
        return Store(self.path, self.manifest.model_copy(update={"parts": parts}))

    def span_groups(self, split: Split) -> list[list[Span]]:
        """The spans of each group of `apart`, or else all as one group."""
        spans = self.spans(split)
        groups = ([span for span in spans if span.sequence.location in group] for group in self.apart)
        return list(filter(None, groups)) or [spans]

    def spans(self, split: Split) -> list[Span]:
        return [
            Span(sequence, start, stop)
            for sequence in self.sequences
            for first, last, side in self.manifest.parts[sequence.summary.group]
            if side == split
            for start, stop in pairwise([first, *(cut for cut in sequence.summary.cuts if first < cut < last), last])
            if stop - start >= 2
        ]

    def frames_of(self, sequence: StoredSequence, split: Split) -> list[int]:
        parts = self.manifest.parts[sequence.summary.group]
        return [index for start, stop, side in parts if side == split for index in range(start, stop)]

    def fingerprint(self) -> str:
        """Stands for the content and the split, wherever the store and its sources lie."""
        sequences = [(one.fingerprint(), self.manifest.parts[one.summary.group]) for one in self.sequences]
        return digest(sequences, [summary.content for summary in self.manifest.singles])
