"""The clips and tours of `track`'s sources. One of several that cannot be used is named, and holds up no other."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath

from panopose.errors import PanoPoseError
from panopose.settings import Projection
from panopose_flows.track.clip import Clip
from panopose_storage.files import shown, to_path
from panopose_storage.sources import Found, Intrinsics, Sequence, is_store, only_sequence, open_clips
from panopose_storage.sources.masks import with_mask
from panopose_storage.sources.picking import is_a_tour

MAX_SOURCES = 1000
_NAME_BYTES = 200
_NO_CLIP = ("a single frame shows no motion", "raw, unstitched file")
"""A cover picture, and the file that a clip was exported from, may lie beside it."""


def open_sources(
    sources: list[str], intrinsics: Intrinsics | None, projection: Projection | None, mask: str | None
) -> tuple[list[Sequence], list[str]]:
    """Each sequence once, and why the others cannot be used."""
    sequences, failures = dict[str, Sequence](), list[str]()
    for source in dict.fromkeys(sources):
        try:
            found = _opener(source)(source, intrinsics, projection=projection, mask=mask)
        except PanoPoseError as error:
            failures.append(str(error))
            continue
        for sequence in found.sequences:
            sequences.setdefault(sequence.location, sequence)
        if len(sequences) > MAX_SOURCES:
            raise PanoPoseError(f"{shown(source)}: that makes over {MAX_SOURCES} clips. Name those of one site.")
        if [one.location for one in found.sequences] != [shown(to_path(source))]:  # else it is one folder of frames
            failures += [why for _, why in found.skipped if not any(words in why for words in _NO_CLIP)]
    return list(sequences.values()), list(dict.fromkeys(failures))


def _opener(source: str) -> Callable[..., Found]:
    return _open_store if is_store(source) else open_clips


def _open_store(source: str, _: Intrinsics | None, projection: Projection | None, mask: str | None) -> Found:
    """A store keeps its own cameras."""
    from panopose_storage.store import Store  # other footage need not wait for Zarr's import

    sequences: list[Sequence] = [*Store.open(source).sequences] or [only_sequence(source, [])]
    return Found([one if mask is None else with_mask(one, mask) for one in sequences])


def check_one_camera(sequences: list[Sequence]) -> None:
    first = sequences[0]
    for other in sequences[1:]:
        if other.camera.wraps != first.camera.wraps:
            panorama, drive = (first, other) if first.camera.wraps else (other, first)
            raise PanoPoseError(
                f"{drive.location}: this is pinhole footage, and {panorama.location} is of panoramas. "
                "They cannot share a model. Track each kind into its own --out."
            )
        if not first.camera.wraps and other.camera != first.camera:
            raise PanoPoseError(
                f"{other.location}: its size or intrinsics differ from those of {first.location}. "
                "Track each camera into its own --out."
            )


def unique_names(sequences: list[Sequence]) -> list[str]:
    """Each one's file or folder name. Where two are alike, in any letter case, their folders go in front."""
    paths = [PurePosixPath(one.location).parts[1:] for one in sequences]
    names = [_fit(PurePosixPath(one.name).name) for one in sequences]
    for depth in range(2, 2 + max(map(len, paths))):
        counts = Counter(name.casefold() for name in names)
        if max(counts.values()) == 1:
            return names
        longer = (_fit("_".join(path[-depth:])) for path in paths)
        names = [new if counts[name.casefold()] > 1 else name for name, new in zip(names, longer, strict=True)]
    return [f"{number}_{name}" for number, name in enumerate(names, 1)]


def _fit(name: str) -> str:
    """For the name of a file that is not hidden."""
    return name.encode(errors="replace")[-_NAME_BYTES:].decode(errors="ignore").lstrip(".") or "source"


def in_its_order(clip: Clip) -> Clip:
    """Knowing whether it is a tour."""
    return replace(clip, is_tour=is_a_tour(clip.sequence, clip.camera, clip.indices))
