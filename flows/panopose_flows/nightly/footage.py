"""The fixed test footage. Each source gets a store of its own, in which every frame is held out."""

from dataclasses import dataclass

from upath import UPath

from panopose.errors import PanoPoseError
from panopose.evaluation.footage import MAX_DRIVING_FRAMES, MAX_FRAMES
from panopose.geometry.camera import Equirectangular
from panopose.render import hall, walk
from panopose.settings import DataSettings
from panopose_flows.evaluate import held_out_sets
from panopose_flows.ray_cluster import ray_cluster
from panopose_flows.shared_storage import check_shared
from panopose_flows.stages import store_footage
from panopose_flows.terminal import console
from panopose_storage.files import digest, shown, to_path
from panopose_storage.rendered import DEMO_SEED, write_footage
from panopose_storage.sources import is_store
from panopose_storage.store import Store
from panopose_storage.store.intake import take_in
from panopose_storage.store.manifest import read_attributes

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
            store_footage([footage.source], str(footage.store), DataSettings(), None, None)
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
