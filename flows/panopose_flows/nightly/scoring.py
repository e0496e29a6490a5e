"""The fixed test footage, and the scores of models on it. Each source has a store, all of whose frames are held out."""

import os
from datetime import UTC, datetime
from typing import Any

import pandas as pd
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.evaluation.footage import MAX_DRIVING_FRAMES, MAX_FRAMES, HeldOutSet
from panopose.evaluation.metrics import counts, metric_values
from panopose.evaluation.results import TRAINED
from panopose.evaluation.verdict import find_collapse
from panopose.geometry.camera import Equirectangular
from panopose.render import hall, walk
from panopose.settings import DataSettings
from panopose_flows.nightly.history import append_history, read_history
from panopose_flows.rescoring.footage import (
    all_held_out,
    holds_sequences,
    learned_from,
    listed_in,
    store_unlisted,
    with_lists,
)
from panopose_flows.runtime.models import load_model
from panopose_flows.runtime.ray_cluster import check_shared, ray_cluster
from panopose_flows.runtime.terminal import console
from panopose_flows.runtime.workers import count_gpus
from panopose_flows.stages.evaluate import DRIVE_WIDTH, score_sets, store_sets
from panopose_storage.files import digest, shown
from panopose_storage.rendered import DEMO_SEED, write_footage
from panopose_storage.runs.finished import FinishedRun
from panopose_storage.sources import Sequence
from panopose_storage.sources.data_sets.kitti_lists import is_list
from panopose_storage.store import Store
from panopose_storage.store.intake import Intake, take_in
from panopose_storage.store.truth import depth_files

WALK = "rendered-walk"
WALK_SEED, WALK_FRAMES, WALK_CAMERA = DEMO_SEED + 1, 40, Equirectangular(512, 256)


Stores = dict[str, list[Store]]
"""By camera model."""


def find_footage(sources: list[str]) -> list[Intake]:
    """From headers, and a glance at a few frames."""
    return with_lists([_opened(one) for one in sources if not is_list(one)], sources)


def _opened(source: str) -> Intake:
    intake = take_in([source])
    if unscaled := [one for one in intake.sequences.values() if not (one.camera.wraps or one.camera_height)]:
        raise PanoPoseError(
            f"{unscaled[0].location}: the camera's height is unknown. "
            "Run `panopose preprocess` on it with --camera-height, and test on that store."
        )
    return intake


def rendered_walk(out: UPath) -> str:
    """A walk through another hall than the demo's. It is kept, so that a new renderer cannot change it."""
    folder = out / WALK
    if not (folder / "poses.txt").exists():  # written last
        console.print(f"Rendering a walk to test on, into {shown(folder)}.")
        scene = hall(WALK_SEED)
        write_footage(folder, scene, walk(scene, WALK_FRAMES), WALK_CAMERA)
    return str(folder)


def store_test_footage(footage: list[Intake], out: UPath) -> Stores:
    """A store is named by its source's files, so that footage which changes is stored anew. Only then Ray starts."""
    stored = []
    for intake in footage:
        path = out / "stores" / digest(sorted(map(_mark, intake.sequences.values())))
        if not (intake.lone_store or holds_sequences(path)):
            with ray_cluster():
                check_shared(out, intake.inputs)
                store_unlisted(intake, path, DataSettings())
        stored.append((intake.lone_store or Store.open(path), intake))
    stores: Stores = {}
    for store, intake in zip(all_held_out(stored), footage, strict=True):
        stores.setdefault(intake.camera_model, []).append(store)
    return stores


def shortfalls(stores: Stores) -> list[str]:
    """For the verdict: what was given to test on, and is not scored."""
    every = [store for own in stores.values() for store in own]
    notes = [one.shortfall("log") for one in listed_in(every) if one.missing]
    if bad := [path for store in every for one in store.sequences for path, _ in one.summary.bad_depth.values()]:
        more = f" and {len(bad) - 1} more" * (len(bad) > 1)
        notes.append(f"The true depth in {bad[0]}{more} cannot be used, and is left out.")
    return notes


def _mark(sequence: Sequence) -> tuple[str, ...]:
    depth = depth_files(sequence, DataSettings().true_depth)
    return sequence.location, sequence.fingerprint(), *([depth.stamp] if depth else [])


def score_models(runs: list[FinishedRun], stores: Stores, out: UPath) -> dict[str, str]:
    """Add the rows that the history lacks. Returns, by stamp, why a model could not be scored; the others still are."""
    errors = {}
    for run in runs:
        for store in stores.get(run.camera_model, []):
            history = read_history(out)
            if missing := fingerprints(store) - set(history.test_fingerprint[history.stamp == run.stamp]):
                try:
                    rows = _score(run, store, history, out)
                except PanoPoseError as error:
                    console.print(f"Could not score {run.name}: {error}")
                    errors[run.stamp] = str(error)
                    break
                append_history(out, [row for row in rows if row["test_fingerprint"] in missing])
    return errors


def fingerprints(store: Store) -> set[str]:
    """Of its test sets. No frame is read."""
    return {one.fingerprint for one in _test_sets(store, DRIVE_WIDTH)}


def _test_sets(store: Store, width: int) -> list[HeldOutSet]:
    """The same frames for every model, whatever its own `data.evaluated_frames`."""
    most = MAX_FRAMES if store.sequences[0].camera.wraps else MAX_DRIVING_FRAMES
    return store_sets(store, width, most)


def _score(run: FinishedRun, store: Store, history: pd.DataFrame, out: UPath) -> list[dict[str, Any]]:
    """`history` tells what the model that this one started from had seen."""
    console.print(f"Scoring {run.name}.")
    if os.environ.get("RAY_ADDRESS"):  # the cluster's actors read the store
        with ray_cluster():
            check_shared(out, [str(store.path)])
    model = load_model(run.path)
    test_sets = _test_sets(store, model.camera.width if model.camera.wraps else DRIVE_WIDTH)
    learned = learned_from(run.path, run.record, store.sequences)
    seen = {one.name for one in test_sets if any(stretch.sequence in learned for stretch in one.stretches)}
    start = run.record["inputs"].get("model")
    inherited = set(history.test_fingerprint[(history.weights == start) & ~history.held_out])
    about = {"run": run.name, "stamp": run.stamp, "weights": model.digest(), "method": run.method}
    when = {"finished": run.finished, "scored": datetime.now(UTC)}
    return [
        {**about, **when, "camera_model": run.camera_model, "test_set": one.name, "test_fingerprint": one.fingerprint}
        | {"held_out": one.name not in seen and one.fingerprint not in inherited}
        | {"collapsed": run.collapsed or find_collapse([one]) is not None}
        | metric_values(one.systems[TRAINED])
        | counts(one.systems[TRAINED])
        for one in score_sets({TRAINED: model}, test_sets, gpus=count_gpus())
    ]
