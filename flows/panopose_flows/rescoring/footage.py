"""Footage that is only tested on, and whether a run has learned from it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from upath import UPath

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose_flows.plan import STORE
from panopose_flows.runtime.terminal import console
from panopose_flows.stages.preprocess import store_footage
from panopose_storage.files import to_path
from panopose_storage.sources import Sequence
from panopose_storage.sources.data_sets.kitti_lists import drive_of, drives_in, raw_frames, read_lists
from panopose_storage.store import Store, StoredSequence
from panopose_storage.store.intake import Intake, take_in, told
from panopose_storage.store.listed import Listed, check_scorable, find_listed
from panopose_storage.store.manifest import read_attributes


def with_lists(footage: list[Intake], sources: list[str]) -> list[Intake]:
    """Lists of frames among `sources` choose from the drives of the footage that has any of theirs."""
    drives = drives_in(lists := read_lists(sources))
    chosen = [{at: one for at, one in intake.sequences.items() if drive_of(at) in drives} for intake in footage]
    skips = told([clip for intake in footage for clip in intake.skipped])
    if lists and not any(chosen):
        raise PanoPoseError(
            f"{min(lists)}: none of the drives that it lists is in the test footage, such as {min(drives)}_sync. "
            f"Name the folder of KITTI's raw drives too.{skips}"
        )
    check_scorable(lists, [one for own in chosen for one in own.values()], skips)
    return [
        replace(intake, sequences=own, by_source={min(lists): [*own]}, lists=lists) if own else intake
        for intake, own in zip(footage, chosen, strict=True)
    ]


def store_unlisted(intake: Intake, path: UPath, settings: DataSettings) -> Store:
    """The store keeps no list, so that it serves any. Ray must be running."""
    return store_footage(replace(intake, lists={}, is_only_scored=True), str(path), settings)


def held_out(store: Store, intake: Intake) -> Store:
    return all_held_out([(store, intake)])[0]


def all_held_out(footage: list[tuple[Store, Intake]]) -> list[Store]:
    """Of each store what its intake has, as test footage. A list's frames may lie in any of them."""
    stores = [store.only(intake.sequences).all_held_out().with_lists(intake.lists) for store, intake in footage]
    for listed in listed_in(stores):
        for _, reason in listed.missing:
            console.print(f"Skipped {reason}")
    return stores


def listed_in(stores: list[Store]) -> list[Listed]:
    """It is an error if they can score nothing of a list."""
    lists = {name: frames for store in stores for name, frames in store.manifest.lists.items()}
    sequences = [one for store in stores for one in store.held_out]
    check_scorable(lists, sequences, told([clip for store in stores for clip in store.skipped]))
    return [find_listed(name, frames, sequences) for name, frames in lists.items()]


def learned_from(run: UPath, record: dict[str, Any], sequences: list[StoredSequence]) -> list[StoredSequence]:
    """Those of `sequences` that gave the run frames to train on, or to choose its best model by."""
    footage = record["inputs"]["footage"]
    if stores := _stores(run, record["inputs"]):
        used = [one for store in stores for one in _used(store)]
        marks = {mark for one in used for mark in _marks(one)}
        return [one for one in sequences if marks & _marks(one)]
    given = [*footage["sources"], *filter(None, [footage["singles"]])]
    frames = _frames_in(footage) if any(map(_raw_frames, sequences)) else set()
    untested = (one for one in sequences if not _lies_in(one, footage["test"]))
    return [one for one in untested if _lies_in(one, given) or frames & _raw_frames(one)]


def holds_sequences(path: UPath) -> bool:
    """Whether there is a store, and its building got to the end."""
    return bool(read_attributes(path).get("sequences"))


def _marks(sequence: StoredSequence) -> set[object]:
    return {sequence.location, sequence.summary.pixels, *_raw_frames(sequence)}


def _raw_frames(sequence: Sequence) -> set[tuple[str, int]]:
    return set() if sequence.camera.wraps else raw_frames(sequence.location, sequence.names)


def _frames_in(footage: dict[str, Any]) -> set[tuple[str, int]]:
    """Of KITTI's drives, in the training sources that are still there."""
    frames = set[tuple[str, int]]()
    for source in footage["sources"]:
        with suppress(PanoPoseError):
            found = take_in([source]).sequences.values()
            frames.update(*(_raw_frames(one) for one in found if not _lies_in(one, footage["test"])))
    return frames


def _stores(run: UPath, inputs: dict[str, Any]) -> list[Store]:
    """A run whose one source is a store makes none of its own. A trial has its study's, unless it splits that anew."""
    sources, is_plain_trial = inputs["footage"]["sources"], inputs.get("source", "") is None
    own = (run.parent.parent if is_plain_trial else run) / STORE
    places = [own, *map(to_path, sources if len(sources) == 1 else [])]
    return [Store.open(place) for place in places if holds_sequences(place)][:1]


def _used(store: Store) -> list[StoredSequence]:
    return [*store.singles, *(span.sequence for span in (*store.spans("train"), *store.spans("validation")))]


def _lies_in(sequence: Sequence, sources: list[str]) -> bool:
    return any(f"{sequence.location}/".startswith(f"{source.rstrip('/')}/") for source in sources)
