"""The fixed test footage, and the scores of a model on it."""

from dataclasses import dataclass
from datetime import UTC, datetime

from upath import UPath

from panopose.errors import PanoPoseError
from panopose.evaluation.footage import MAX_DRIVING_FRAMES, MAX_FRAMES
from panopose.evaluation.metrics import counts, metric_values
from panopose.evaluation.results import TRAINED
from panopose.evaluation.verdict import find_collapse
from panopose.geometry.camera import Equirectangular
from panopose.render import hall, walk
from panopose.settings import DataSettings
from panopose_flows.nightly.history import Row
from panopose_flows.plan import STORE
from panopose_flows.runtime.models import load_model
from panopose_flows.runtime.ray_cluster import check_shared, ray_cluster
from panopose_flows.runtime.terminal import console
from panopose_flows.stages.evaluate import held_out_sets, model_sets, score_sets
from panopose_flows.stages.preprocess import store_footage
from panopose_storage.files import digest, shown, to_path
from panopose_storage.rendered import DEMO_SEED, write_footage
from panopose_storage.runs.finished import FinishedRun
from panopose_storage.sources import is_store
from panopose_storage.store import Store, StoredSequence
from panopose_storage.store.intake import take_in
from panopose_storage.store.manifest import read_attributes

# JOINED: The fixed test footage. Each source gets a store of its own, in which every frame is held out.


WALK = "rendered-walk"
WALK_SEED, WALK_FRAMES, WALK_CAMERA = DEMO_SEED + 1, 40, Equirectangular(512, 256)


@dataclass(frozen=True)
class Footage:
    source: str
    camera_model: str
    store: UPath
    """Named by the source's files, so that footage which changes is stored anew."""


def find_footage(source: str, out: UPath) -> Footage:
    """From headers, and a glance at a few frames."""
    sequences = list(take_in([source], [], None).sequences.values())
    if unscaled := [one for one in sequences if not (one.camera.wraps or one.camera_height)]:
        raise PanoPoseError(
            f"{unscaled[0].location}: the camera's height is unknown. "
            "Run `panopose preprocess` on it with --camera-height, and test on that store."
        )
    name = digest(sorted((one.location, one.fingerprint()) for one in sequences))
    return Footage(source, sequences[0].camera.model, to_path(source) if is_store(source) else out / "stores" / name)


def rendered_walk(out: UPath) -> str:
    """A walk through another hall than the demo's. It is kept, so that a new renderer cannot change it."""
    folder = out / WALK
    if not (folder / "poses.txt").exists():  # written last
        console.print(f"Rendering a walk to test on, into {shown(folder)}.")
        scene = hall(WALK_SEED)
        write_footage(folder, scene, walk(scene, WALK_FRAMES), WALK_CAMERA)
    return str(folder)


def held_out_store(footage: Footage, out: UPath) -> Store:
    """Ray starts only if the store has yet to be built."""
    if not holds_sequences(footage.store):
        with ray_cluster():
            check_shared(out, [footage.source])
            store_footage(take_in([footage.source]), str(footage.store), DataSettings())
    store = Store.open(footage.store)
    return store.all_held_out()


def holds_sequences(path: UPath) -> bool:
    """Whether there is a store, and its building got to the end."""
    return bool(read_attributes(path).get("sequences"))


def fingerprints(store: Store) -> set[str]:
    """Of the test sets that `evaluate` makes of the store. No frame is read."""
    camera = store.sequences[0].camera
    most = MAX_FRAMES if camera.wraps else MAX_DRIVING_FRAMES
    return {one.fingerprint for one in held_out_sets(store.spans("test"), camera.width, most)}


# JOINED: Whether a run learned from a sequence, as far as its record and its store tell.


def learned_from(run: FinishedRun, sequences: list[StoredSequence]) -> list[StoredSequence]:
    """Those of `sequences` that gave the run frames to train on, or to choose its best model by."""
    footage = run.record["inputs"]["footage"]
    if stores := _stores(run, footage["sources"]):
        used = [one for store in stores for one in _used(store)]
        marks = {mark for one in used for mark in (one.location, one.summary.pixels)}
        return [one for one in sequences if marks & {one.location, one.summary.pixels}]
    given = [*footage["sources"], *filter(None, [footage["singles"]])]
    return [one for one in sequences if _lies_in(one, given) and not _lies_in(one, footage["test"])]


def _stores(run: FinishedRun, sources: list[str]) -> list[Store]:
    """A run whose one source is a store makes none of its own."""
    places = [run.path / STORE, *map(to_path, sources if len(sources) == 1 else [])]
    return [Store.open(place) for place in places if holds_sequences(place)][:1]


def _used(store: Store) -> list[StoredSequence]:
    return [*store.singles, *(span.sequence for span in (*store.spans("train"), *store.spans("validation")))]


def _lies_in(sequence: StoredSequence, sources: list[str]) -> bool:
    return any(f"{sequence.location}/".startswith(f"{source.rstrip('/')}/") for source in sources)


# JOINED: Score one model on one store of test footage.


def score_model(run: FinishedRun, store: Store, history: list[Row]) -> list[Row]:
    """`history` tells what the model that this one started from had seen."""
    console.print(f"Scoring {run.name}.")
    model = load_model(run.path)
    seen = {one.name for one in learned_from(run, store.sequences)}
    start = run.record["inputs"].get("model")
    inherited = {row["test_fingerprint"] for row in history if row["weights"] == start and not row["held_out"]}
    about = {"run": run.name, "stamp": run.stamp, "weights": model.digest(), "method": run.method}
    when = {"finished": run.finished, "scored": datetime.now(UTC)}
    return [
        {**about, **when, "camera_model": run.camera_model, "test_set": one.name, "test_fingerprint": one.fingerprint}
        | {"held_out": one.name not in seen and one.fingerprint not in inherited}
        | {"collapsed": run.collapsed or find_collapse([one]) is not None}
        | metric_values(one.systems[TRAINED])
        | counts(one.systems[TRAINED])
        for one in score_sets({TRAINED: model}, model_sets(store, model))
    ]
