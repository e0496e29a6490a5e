"""Footage that is only tested on, and whether a run has learned from it."""

from dataclasses import replace
from typing import Any

from upath import UPath

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose_flows.plan import STORE
from panopose_flows.runtime.terminal import console
from panopose_flows.stages.preprocess import store_footage
from panopose_storage.files import to_path
from panopose_storage.sources.data_sets.kitti_lists import drive_of, drives_in, read_lists
from panopose_storage.store import Store, StoredSequence
from panopose_storage.store.intake import Intake
from panopose_storage.store.manifest import read_attributes


def with_lists(footage: list[Intake], sources: list[str]) -> list[Intake]:
    """Lists of frames among `sources` choose from the drives of the footage that has any of theirs."""
    drives = drives_in(lists := read_lists(sources))
    chosen = [{at: one for at, one in intake.sequences.items() if drive_of(at) in drives} for intake in footage]
    if lists and not any(chosen):
        raise PanoPoseError(
            f"{min(lists)}: none of the drives that it lists is in the test footage, such as {min(drives)}_sync. "
            "Name the folder of KITTI's raw drives too."
        )
    return [
        replace(intake, sequences=own, lists=lists) if own else intake
        for intake, own in zip(footage, chosen, strict=True)
    ]


def store_unlisted(intake: Intake, path: UPath, settings: DataSettings) -> Store:
    """A list would have the store hold out all that it has, which only `held_out` may do. Ray must be running."""
    return store_footage(replace(intake, lists={}), str(path), settings)


def held_out(store: Store, intake: Intake) -> Store:
    store = store.all_held_out().with_lists(intake.lists)
    for _, reason in (one for listed in store.listed() for one in listed.missing):
        console.print(f"Skipped {reason}")
    return store


def learned_from(run: UPath, record: dict[str, Any], sequences: list[StoredSequence]) -> list[StoredSequence]:
    """Those of `sequences` that gave the run frames to train on, or to choose its best model by."""
    footage = record["inputs"]["footage"]
    if stores := _stores(run, footage["sources"]):
        used = [one for store in stores for one in _used(store)]
        marks = {mark for one in used for mark in _marks(one)}
        return [one for one in sequences if marks & _marks(one)]
    given = [*footage["sources"], *filter(None, [footage["singles"]])]
    return [one for one in sequences if _lies_in(one, given) and not _lies_in(one, footage["test"])]


def holds_sequences(path: UPath) -> bool:
    """Whether there is a store, and its building got to the end."""
    return bool(read_attributes(path).get("sequences"))


def _marks(sequence: StoredSequence) -> set[str]:
    return {sequence.location, sequence.summary.pixels}


def _stores(run: UPath, sources: list[str]) -> list[Store]:
    """A run whose one source is a store makes none of its own."""
    places = [run / STORE, *map(to_path, sources if len(sources) == 1 else [])]
    return [Store.open(place) for place in places if holds_sequences(place)][:1]


def _used(store: Store) -> list[StoredSequence]:
    return [*store.singles, *(span.sequence for span in (*store.spans("train"), *store.spans("validation")))]


def _lies_in(sequence: StoredSequence, sources: list[str]) -> bool:
    return any(f"{sequence.location}/".startswith(f"{source.rstrip('/')}/") for source in sources)
