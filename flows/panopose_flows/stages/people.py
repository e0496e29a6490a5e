"""Mask the people in a store's footage, and hold a run to the masks that it began with."""

import math
from dataclasses import replace
from functools import partial

from pydantic import TypeAdapter, ValidationError

from panopose.errors import MissingWeights, PanoPoseError
from panopose.segmentation.segmenter import Segmenter
from panopose.settings import DataSettings
from panopose_flows.runtime.terminal import console
from panopose_flows.stages.fan_out import Piece, fan_out
from panopose_flows.stages.preprocess import holding
from panopose_storage.files import Location, matching, shown, write_file
from panopose_storage.runs.checkpoints import CHECKPOINT
from panopose_storage.store import Store, StoredSequence, update
from panopose_storage.store.draft import PeopleDraft
from panopose_storage.store.manifest import People
from panopose_storage.store.sequence import packed

CHOSEN = ".people.json"
"""In the folder of a run or a study: the masks that it trains with, by each sequence's content."""
_TRAINED = (f"checkpoints/{CHECKPOINT}", f"trials/*/checkpoints/{CHECKPOINT}", "trials/*/metrics.json")
_CHOICE = TypeAdapter(dict[str, People])
_COST = 3
"""A segmented frame takes about as long as so many frames of the other passes."""


def mask_people(store: Store, settings: DataSettings, gpus: int) -> Store:
    """Add the masks that the store lacks. Without DINOv2's weights it stays as it is, for a later command to mask."""
    if not settings.masks_people:
        return store
    try:
        segmenter = Segmenter()
    except MissingWeights as error:
        console.print(f"No people can be masked. {error}")
        return store
    with holding(str(store.path)), update.writing(store.path):
        store = Store.open(store.path)
        frames = sum(one.length for one in store.sequences)
        wanted = People(segmenter=segmenter.digest, every=math.ceil(frames / (settings.segmented_frames or frames)))
        drafts = [PeopleDraft(replace(one, people=wanted)) for one in store.sequences if _lacks(one, wanted)]
        shards = [(draft, frames) for draft in drafts for frames in draft.missing()]
        pieces = [Piece(_COST * len(part), partial(_masks, segmenter, draft.sequence, part)) for draft, part in shards]
        for index, chunks in fan_out("Masking people", pieces, [segmenter], gpus):
            draft, part = shards[index]
            draft.write(part, chunks)
        return update.enter_people(store, [draft.sequence for draft in drafts])


def choose_masks(store: Store, folder: Location, settings: DataSettings, gpus: int, is_own: bool) -> Store:
    """The store as the run or study in `folder` sees it. Only its own store is written to.

    Once it has trained, it keeps the masks that it had, or none, whatever the store has gained since.
    """
    file = folder / CHOSEN
    if not matching(folder, _TRAINED):
        store = mask_people(store, settings, gpus) if is_own else store
        chosen = {one.summary.content: one.people for one in store.sequences if one.people and settings.masks_people}
        if chosen or file.exists():
            write_file(file, _CHOICE.dump_json(chosen))
        if settings.masks_people and not is_own and len(chosen) < len(store.sequences):
            path = shown(store.path)
            console.print(f"{path} lacks masks of people. `panopose preprocess {path} --out {path}` adds them.")
        return store.with_people(chosen)
    chosen = _read_choice(file)
    if is_own and not _has_masks(store.with_people(chosen)):  # it was deleted, and made again
        mask_people(store, settings, gpus)
    if not _has_masks(store := store.with_people(chosen)):
        raise PanoPoseError(
            f"{shown(store.path)}: it has lost the masks of people that {shown(folder)} was trained with. "
            "Put them back, or pass --overwrite to train again."
        )
    return store


def people_caveat(store: Store, settings: DataSettings) -> str:
    """To follow a verdict, if training saw people that the settings would have masked. It starts with a space."""
    if not settings.masks_people:
        return ""
    found = [one.people for one in store.sequences]
    if unmasked := found.count(None):
        return f" People were not masked{f' in {unmasked} of {len(found)} sequences' * (unmasked < len(found))}."
    every = max(one.every for one in found if one)
    return f" People were sought in one frame of {every}; data.segmented_frames sets how many." * (every > 1)


def _lacks(sequence: StoredSequence, wanted: People) -> bool:
    """Masks of more frames are kept, even if another head made them."""
    if sequence.people is None or not PeopleDraft(sequence).is_whole():
        return True
    return sequence.people != wanted and sequence.people.every >= wanted.every


def _masks(segmenter: Segmenter, sequence: StoredSequence, frames: range) -> list[bytes]:
    return [packed(~segmenter(sequence.stored_image(index), sequence.camera).people) for index in frames]


def _has_masks(store: Store) -> bool:
    return all(PeopleDraft(one).is_whole() for one in store.sequences if one.people)


def _read_choice(file: Location) -> dict[str, People]:
    try:
        return _CHOICE.validate_json(file.read_bytes())
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise PanoPoseError(f"{shown(file)}: it is damaged. Pass --overwrite to train again.") from None
