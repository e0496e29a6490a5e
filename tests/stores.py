"""Stores that are built without Ray."""

from panopose_storage.files import to_path
from panopose_storage.store import update
from panopose_storage.store.draft import Draft


def store_here(intake, folder, settings):
    path = to_path(folder)
    empty, summaries = update.open_or_create(path), []
    for sequence in intake.sequences.values():
        draft = Draft(path, sequence, settings)
        draft.create()
        written = [draft.write_frames(*part, lambda _: None) for part in draft.parts()]
        mask = draft.write_ego_mask(written)
        motions = [motion for part in draft.parts() for motion in draft.measure_motion(*part, mask)]
        summaries.append(draft.seal(written, mask, motions).at_height(draft.camera_height))
    return update.commit(empty, intake, summaries, [], settings)
