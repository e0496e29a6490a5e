"""What is pinned. Each pin is a list of rows of named numbers, measured on rendered footage."""

from functools import cache, partial

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from panopose.config import build_method, resolve_config
from panopose.geometry.ground_relative import from_pose
from panopose.geometry.pose import invert
from panopose.methods import METHODS
from panopose.methods.ground.labels import LABEL as HOMOGRAPHY_LABEL
from panopose.methods.ground.labels import MAX_GAP
from panopose.render import walk
from panopose.stereo.ranges import RangeMap
from panopose.training.labels import LABEL as TRACKED_LABEL
from panopose.training.labels import reduced
from panopose.training.loop import Trainer
from panopose_storage.files import to_path
from panopose_storage.rendered import write_demo_drive, write_demo_footage
from panopose_storage.store import update
from panopose_storage.store.draft import Draft
from panopose_storage.store.intake import take_in
from panopose_storage.store.training.labels import Labels, write_labels
from panopose_storage.store.training.stream import read_windows
from tests import drives, walks

CURVES = {
    **{method: (method, "equirectangular", []) for method in METHODS},
    # With the preset's own optimiser, these make rounding grow to some per cent or more within ten steps.
    "ground": ("ground", "pinhole", ["train.optimiser=sgd"]),
    "monodepth2": ("monodepth2", "equirectangular", ["train.learning_rate=1e-4"]),
    "monodepth2-drive": ("monodepth2", "pinhole", ["train.learning_rate=1e-4"]),
}
"""The method, the kind of footage and the overrides, by the pin's name."""
TIMINGS = {"samples_per_second", "data_wait_share"}


def loss_curve(name, folder, changes=()):
    """Every step of the `tiny` preset, as a worker takes it from a store. `folder` may be shared among curves."""
    method, camera_model, overrides = CURVES[name]
    config = resolve_config(method, "tiny", [*overrides, *changes], camera_model=camera_model)
    store, labels = labelled_store(folder, camera_model, config.data)
    windows = partial(read_windows, store, seed=config.seed, batch_size=config.train.batch_size, labels=labels)
    updates = Trainer(build_method(config), config, "cpu").run(
        lambda stage, steps: windows("train", stage.windows, stage=stage.name, steps=steps),
        lambda stage: windows("validation", stage.windows, stage=f"{stage.name} validation", steps=range(1)),
    )
    return [
        {"stage": one.stage, "step": one.step} | {key: one.scalars[key] for key in one.scalars if key not in TIMINGS}
        for one in updates
    ]


@cache
def labelled_store(folder, camera_model, settings):
    """The labels are made from the truth, so that a change to a tracker moves its own pin and no curve."""
    is_drive = camera_model == "pinhole"
    footage = write_demo_drive(folder, "tiny") if is_drive else masked(write_demo_footage(folder, "tiny"))
    store = stored(footage, folder / camera_model, settings)
    labels = Labels.of(store, folder / f"{camera_model}-labels")
    for piece in labels.missing():
        true_labels = true_homographies if is_drive else true_tracks
        write_labels(labels.file(piece), true_labels(piece.sequence)[piece.indices])
    return store, labels


def masked(footage):
    mask = np.full((64, 128), 255, np.uint8)
    mask[48:, 40:90] = 0
    cv2.imwrite(str(footage / "mask.png"), mask)
    return footage


def stored(footage, path, settings):
    """The steps of `preprocess`, without Ray."""
    intake, store = take_in([str(footage)], [], None), update.open_or_create(to_path(path))
    [sequence] = intake.sequences.values()
    draft = Draft(store.path, sequence, settings)
    draft.create()
    written = [draft.write_frames(0, None, lambda frames: None)]
    mask = draft.write_ego_mask(written)
    summary = draft.seal(written, mask, draft.measure_motion(0, None, mask))
    return update.commit(store, intake, [summary.at_height(draft.camera_height)], [], settings)


def true_tracks(sequence):
    labels, camera = np.zeros(sequence.length, TRACKED_LABEL), sequence.camera
    labels["part"], labels["in_heights"], labels["T_world_camera"] = 1, True, sequence.true_poses()
    for index in range(sequence.length):
        ranges = sequence.true_range(index, camera.width)
        labels["range"][index], labels["confidence"][index] = reduced(RangeMap(ranges, np.ones_like(ranges)))
    return labels


def true_homographies(sequence):
    labels, T = np.zeros(sequence.length, HOMOGRAPHY_LABEL), sequence.true_poses()
    labels["index"] = np.arange(sequence.length)
    for first in range(sequence.length):
        for gap, T_first_second in enumerate(invert(T[first]) @ T[first + 1 :][:MAX_GAP]):
            labels["known"][first, gap] = True
            labels["parameters"][first, gap] = from_pose(T_first_second, T[first, 1, :3])
    return labels


def tracked_walk():
    return pose_rows(walks.tracked(walks.film(walk(walks.HALL, 24)), camera_height=1.5).T_world_camera)


def tracked_drive():
    return pose_rows(walks.tracked(drives.plain_drive()[0], drives.CAMERA, camera_height=drives.HEIGHT).T_world_camera)


def pose_rows(T_world_camera):
    return [
        {"position_m": T[:3, 3].tolist(), "rotation_deg": Rotation.from_matrix(T[:3, :3]).as_rotvec(True).tolist()}
        for T in T_world_camera
    ]


POSES = {"tracked-walk": tracked_walk, "tracked-drive": tracked_drive}
