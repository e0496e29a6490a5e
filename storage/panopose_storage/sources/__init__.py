"""Finds the sequences in a SOURCE. Importing this loads no torch, Ray, Prefect or Zarr."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeAlias

from upath import UPath

from panopose.errors import PanoPoseError
from panopose.intrinsics import Intrinsics, Stated, read_intrinsics
from panopose.settings import Projection
from panopose_storage.files import Entry, describe, reading, shown, to_path
from panopose_storage.sources.data_sets.kitti import is_odometry, is_raw_drive, open_odometry, open_raw_drive
from panopose_storage.sources.data_sets.metropolis import is_metropolis, open_metropolis
from panopose_storage.sources.data_sets.panosuncg import is_panosuncg, open_panosuncg
from panopose_storage.sources.data_sets.vo360 import is_360vo, open_360vo
from panopose_storage.sources.folder import holds_frames, images_below, is_reduced_copy, open_folder, open_unrelated
from panopose_storage.sources.images import IMAGE_KINDS, IMAGE_SUFFIXES
from panopose_storage.sources.lens import EXPORT_REMEDY
from panopose_storage.sources.masks import with_mask
from panopose_storage.sources.record import Found, Frame, Sequence
from panopose_storage.sources.sphere import WholePanoramas, on_the_sphere
from panopose_storage.sources.video import VIDEO_KINDS, VIDEO_SUFFIXES, open_video

__all__ = [
    "KINDS",
    "Found",
    "Frame",
    "Intrinsics",
    "Kind",
    "Sequence",
    "is_store",
    "only_sequence",
    "open_clips",
    "open_sequence",
    "open_singles",
    "open_source",
]


@dataclass(frozen=True)
class Kind:
    """One layout of a sequence. Both functions get a file or folder and what lies in it."""

    recognises: Callable[[Entry, list[Entry]], bool]
    open: Callable[[Entry, list[Entry], str, Intrinsics | None], Sequence | Found]
    """It also gets a name, and the user's intrinsics. A layout may hold several sequences."""
    owns: tuple[str, ...] = ()
    """Patterns of the subfolders that are part of the sequence, and are not searched for others."""
    is_data_set: bool = True
    """If not, nothing but its pictures says what they are."""
    has_no_folders: bool = False
    """Whether its sequences are chosen by a path that is not on disk: that of their table's folder, and a name."""


def _ends_in(*suffixes: str) -> Callable[[Entry, list[Entry]], bool]:
    return lambda entry, _: entry.suffix in suffixes and not entry.is_folder


def _refuse_raw(file: Entry, *_: object) -> NoReturn:
    raise PanoPoseError(f"{shown(file.path)}: this is a camera's raw, unstitched file. {EXPORT_REMEDY}")


KINDS: dict[str, Kind] = {
    "video": Kind(_ends_in(*VIDEO_SUFFIXES), open_video, is_data_set=False),
    "raw": Kind(_ends_in(".insv", ".insp", ".360", ".osv"), _refuse_raw),
    "kitti-odometry": Kind(is_odometry, open_odometry, owns=("*",)),
    "kitti-raw": Kind(is_raw_drive, open_raw_drive, owns=("*",)),
    "360vo": Kind(is_360vo, open_360vo, owns=("*",)),
    "metropolis": Kind(is_metropolis, open_metropolis, owns=("*",), has_no_folders=True),
    "panosuncg": Kind(is_panosuncg, open_panosuncg),
    "folder": Kind(holds_frames, open_folder, owns=("frames",), is_data_set=False),
}
"""The first kind that recognises a file or folder reads it."""

_Opener: TypeAlias = Callable[[Kind, Entry, list[Entry], str], Sequence | Found]
_NEVER_FOOTAGE = {"depth", "proj_depth", "masks", "__macosx", "@eadir"}
_OUTPUT_MARKS = [{"zarr.json"}, {"config.json", "panopose.log"}, {"config.json", "report.html"}, {"model.safetensors"}]
"""A folder in an archive that holds all the names of one set is a store or a run."""


def open_source(
    source: str | Path | UPath,
    intrinsics: Stated = None,
    *,
    projection: Projection | None = None,
    mask: str | None = None,
) -> Found:
    """Every sequence of a video, folder or archive. It is an error if there is none.

    With `intrinsics`, or a dash camera's `projection`, videos and folders are a pinhole camera's. KITTI keeps its own.
    """
    found = _find(
        source, partial(_open, intrinsics=read_intrinsics(intrinsics, projection), is_trusted=projection is not None)
    )
    return found if mask is None else replace(found, sequences=[_masked(one, mask) for one in found.sequences])


def _open(
    kind: Kind, entry: Entry, inside: list[Entry], name: str, intrinsics: Intrinsics | None, is_trusted: bool
) -> Sequence | Found:
    opened = kind.open(entry, inside, name, intrinsics)
    return opened if kind.is_data_set or isinstance(opened, Found) else on_the_sphere(opened, is_trusted=is_trusted)


def _masked(sequence: Sequence, mask: str) -> Sequence:
    """A mask is drawn on the picture as it is stored."""
    if isinstance(sequence, WholePanoramas):
        return replace(sequence, inner=with_mask(sequence.inner, mask))
    return with_mask(sequence, mask)


def _find(source: str | Path | UPath, opener: _Opener) -> Found:
    if member := _member_of_a_table(_source_path(source)):
        return member
    root = describe(_source_path(source))
    found = Found()
    _search(root, root.path.name, "", opener, found, {str(root.path)})
    if not found.sequences:
        raise PanoPoseError(_why_nothing(root, found.skipped))
    return found


def open_sequence(
    source: str | Path | UPath,
    intrinsics: Stated = None,
    *,
    projection: Projection | None = None,
    mask: str | None = None,
) -> Sequence:
    """The one sequence of a source."""
    return only_sequence(source, open_clips(source, intrinsics, projection=projection, mask=mask).sequences)


def open_clips(
    source: str | Path | UPath,
    intrinsics: Stated = None,
    *,
    projection: Projection | None = None,
    mask: str | None = None,
) -> Found:
    """As `open_source`, but a folder with `frames/` is one sequence, whatever else is in it."""
    root = describe(path) if _exists(path := _source_path(source)) else None
    if root and images_below(root.inside, "frames"):
        folder = open_folder(root, root.inside, path.name, read_intrinsics(intrinsics, projection))
        own = on_the_sphere(folder, is_trusted=projection is not None)
        return Found([own if mask is None else _masked(own, mask)])
    return open_source(source, intrinsics, projection=projection, mask=mask)


def only_sequence(source: str | Path | UPath, sequences: list[Sequence]) -> Sequence:
    if not sequences:
        raise PanoPoseError(f"{shown(source)}: it holds no sequence yet. Run the command that makes it to its end.")
    first, *others = sequences
    if others:
        advice = f"Name one, as {first.location}."
        if first.location == shown(to_path(source)):
            advice = f"Name one, as {others[0].location}, or move its own images into frames/ to have those read."
        raise PanoPoseError(f"{shown(source)}: it holds {len(sequences)} sequences, and one is needed. {advice}")
    return first


def open_singles(source: str | Path | UPath, projection: Projection | None = None) -> Sequence:
    """A folder of unrelated panoramas."""
    root = describe(_source_path(source))
    singles = open_unrelated(root, root.inside, root.path.name)
    return on_the_sphere(singles, is_trusted=projection is not None)


def is_store(source: str | Path | UPath) -> bool:
    """A store is a source too, which `panopose_storage.store` opens."""
    with reading(path := _source_path(source)):
        return (path / "zarr.json").exists()


def _source_path(source: str | Path | UPath) -> UPath:
    if source == "":  # an unset shell variable, which would stand for the working folder
        raise PanoPoseError("An empty text was given as a source. Name a video or a folder.")
    return to_path(source)


def _exists(path: UPath) -> bool:
    with reading(path):
        return path.exists()


def _table_kind(folder: UPath) -> Kind | None:
    try:
        inside = (entry := describe(folder)).inside
    except PanoPoseError:
        return None
    return next((kind for kind in KINDS.values() if kind.has_no_folders and kind.recognises(entry, inside)), None)


def _member_of_a_table(path: UPath) -> Found | None:
    if _exists(path) or not (kind := _table_kind(path.parent)):
        return None
    found = Found()
    found.add(kind.open(table := describe(path.parent), table.inside, path.parent.name, None))
    if chosen := [one for one in found.sequences if one.location == shown(path)]:
        return Found(chosen, notes=found.notes)
    reasons = [reason for name, reason in found.skipped if name.endswith(f"/{path.name}")]
    raise PanoPoseError(reasons[0] if reasons else f"{shown(path)}: the tables list no such sequence. Check the name.")


def _search(entry: Entry, name: str, prefix: str, opener: _Opener, found: Found, seen: set[str]) -> None:
    """Add the sequence that `entry` is, and those below it. `prefix` is empty for the source itself."""
    inside: list[Entry] = []
    kind = None
    try:
        inside = entry.inside
        del entry.inside  # or a whole archive's listings would be held at once
        if prefix and any(marks <= {child.path.name for child in inside} for marks in _OUTPUT_MARKS):
            return
        kind = next((kind for kind in KINDS.values() if kind.recognises(entry, inside)), None)
        if kind:
            found.add(opener(kind, entry, inside, name))
    except PanoPoseError as error:
        found.skipped.append((name, str(error)))
    passed_over = _NEVER_FOOTAGE.union(kind.owns if kind else ())
    for child in inside:
        is_image = child.suffix in IMAGE_SUFFIXES and not child.is_folder
        if is_image or any(fnmatch(child.path.name.lower(), pattern) for pattern in passed_over):
            continue
        target = to_path(child.path)  # links may repeat a clip, or run in a circle
        if str(target) not in seen and not is_reduced_copy(child, inside):
            seen.add(str(target))
            _search(child, prefix + child.path.name, f"{prefix}{child.path.name}/", opener, found, seen)


def _why_nothing(root: Entry, skipped: list[tuple[str, str]]) -> str:
    if len(skipped) > 1:
        return f"{shown(root.path)}: none of its {len(skipped)} clips can be used. The first is {skipped[0][1]}"
    if skipped:
        return skipped[0][1]
    if root.suffix in IMAGE_SUFFIXES and not root.is_folder:
        return f"{shown(root.path)}: a single frame shows no motion. Give the folder of frames, or a video."
    cause = "no footage in it" if root.is_folder else "not a kind of file that is read"
    return f"{shown(root.path)}: {cause}. Give an {VIDEO_KINDS} video, or a folder of {IMAGE_KINDS} frames."
