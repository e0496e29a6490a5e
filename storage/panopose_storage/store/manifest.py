"""What a store says about itself. The manifest is the root group's attributes, so that one write replaces it."""

import json
from pathlib import Path
from typing import Any, Literal, TypeAlias

import zarr
from pydantic import BaseModel, ConfigDict, ValidationError
from upath import UPath
from zarr.storage import FsspecStore

from panopose.errors import PanoPoseError, check_version
from panopose.geometry.camera import CAMERAS, Camera
from panopose.settings import DepthKind
from panopose.tracking.result import LensFit
from panopose_storage.files import reading, shown
from panopose_storage.sources.data_sets.kitti_lists import ListedFrame
from panopose_storage.store.split import Claim, Part

FORMAT = "panopose-store"
VERSION = 1
MaskKind: TypeAlias = Literal["none", "user", "automatic", "both"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class TrueDepth(_Record):
    """What `truth/depth` holds of a drive."""

    kind: DepthKind
    camera: int
    """KITTI's number for it."""
    size: tuple[int, int]
    frames: list[int]
    """Those that have a pixel to score."""
    content: str
    """A digest of it, which is no part of the sequence's."""


class Summary(_Record):
    """A finished sequence. Its group gets this as attributes, last of all."""

    group: str
    """Its path in the store."""
    name: str
    location: str
    """Where its source was."""
    camera_model: str
    """`equirectangular` or `pinhole`."""
    camera_parameters: dict[str, bool | int | float | tuple[float, ...]]
    """At the stored size, with pixel centres at 0.5. A dash camera's are the self-calibrated ones."""
    length: int
    cuts: list[int]
    """The frames that have nothing in common with the one before."""
    mask: MaskKind
    has_poses: bool
    pixels: str
    """A digest of the frames alone."""
    content: str
    """A digest of everything that is stored."""
    pool: str | None = None
    """The data set with whose other sequences it makes one test set."""
    camera_height: float | None = None
    """Metres above the road. Only the manifest has it, so that it can change without the frames being written again."""
    pose_convention: str | None = None
    """That by which the source's poses were read and checked. None if they were stored unchecked."""
    has_sparse_range: bool = False
    pairs: list[tuple[int, int]] = []
    """Of a tour: the photos that were verified to show one place. All neighbours without a cut are among them."""
    left_out: list[str] = []
    """The names of a tour's photos that are in no pair."""
    true_depth: TrueDepth | None = None
    bad_depth: dict[int, tuple[str, str]] = {}
    """By the frame's index, each file of true depth that cannot be used, and why."""
    lens: LensFit | None = None
    """How a dash camera's intrinsics were found or checked."""

    def at_height(self, camera_height: float | None) -> "Summary":
        return self.model_copy(update={"camera_height": camera_height})

    @property
    def camera(self) -> Camera:
        return CAMERAS[self.camera_model](**self.camera_parameters)  # type: ignore[arg-type]


class People(_Record):
    """Masks of the people in a sequence. They are no part of its content, and never change once they are written."""

    segmenter: str
    """The digest of the head that found them."""
    every: int
    """They were sought in the first frame, and then in one of so many."""

    @property
    def array(self) -> str:
        return f"people-{self.segmenter}-{self.every}"


class Manifest(_Record):
    format: str = FORMAT
    format_version: int = VERSION
    sequences: list[Summary] = []
    singles: list[Summary] = []
    parts: dict[str, list[Part]] = {}
    """The split as `(start, stop, side)`, by a sequence's group."""
    claims: dict[str, list[Claim]] = {}
    """Every side that was ever given, by a source's location."""
    people: dict[str, People] = {}
    """The masks that a new run trains with, by a sequence's group."""
    test_is_named: bool = False
    lists: dict[str, list[ListedFrame]] = {}
    """The frames whose depth is scored, by the name of the file that listed them."""
    skipped: list[tuple[str, str]] = []
    """The clips that the latest preprocessing left out, and why."""


def read_manifest(store: UPath) -> Manifest:
    attributes = read_attributes(store)
    if attributes.get("format") != FORMAT:
        raise PanoPoseError(f"{shown(store)}: this is not a PanoPose store. `panopose preprocess` makes one.")
    if isinstance(version := attributes.get("format_version"), int):
        check_version(shown(store), version, VERSION)
    try:
        return Manifest.model_validate(attributes)
    except ValidationError:
        raise PanoPoseError(f"{shown(store)}: its manifest is damaged. Preprocess into a new store.") from None


def read_attributes(group: UPath) -> dict[str, Any]:
    """Empty if there is no such group."""
    with reading(group):
        try:
            return dict(json.loads((group / "zarr.json").read_bytes())["attributes"])
        except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            return {}


def write_attributes(group: UPath, record: BaseModel) -> None:
    """Makes the group if need be. Zarr replaces a local file in one step, as an object store does."""
    attributes = record.model_dump(mode="json")
    zarr.open_group(**address(group), mode="a", attributes=attributes).update_attributes(attributes)


def address(path: UPath) -> dict[str, Any]:
    """The arguments with which Zarr opens `path`, through the file system that it carries."""
    store = str(path) if isinstance(path, Path) else FsspecStore.from_mapper(path.fs.get_mapper(path.path))
    return {"store": store, "zarr_format": 3}
