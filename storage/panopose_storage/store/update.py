"""Changes to a store as a whole: making it, entering finished sequences in its manifest, and clearing up."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import zarr
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose_storage.files import matching, natural_key, shown
from panopose_storage.remote.locks import LOCK
from panopose_storage.sources.data_sets.kitti_lists import drive_of, drives_in, raw_frames
from panopose_storage.store import Store, StoredSequence
from panopose_storage.store.intake import Intake, told
from panopose_storage.store.listed import check_scorable
from panopose_storage.store.manifest import FORMAT, Manifest, Summary, address, read_attributes, write_attributes
from panopose_storage.store.split import Claim, Footage, Part, Split, claims_of, decide, parts_of, sides_of

_KINDS = ("sequences", "singles")
_UNFINISHED_MANIFEST = re.compile(r"zarr\.[0-9a-f]{32}\.partial")


@contextmanager
def writing(store: UPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "the disk is full. Free some space" if full else f"{error.strerror or error}. Make it writable"
        raise PanoPoseError(f"{shown(store)}: {cause} and run the command again; what was stored is kept.") from None


def check_usable(path: UPath) -> bool:
    """Only an empty folder becomes a store. Returns whether it is one already."""
    if read_attributes(path).get("format") == FORMAT:
        return True
    names = {child.name for child in matching(path, ["*"])} - {LOCK}
    if path.is_file() or not all(_UNFINISHED_MANIFEST.fullmatch(name) for name in names):
        raise PanoPoseError(f"{shown(path)}: it exists and is not a PanoPose store. Choose a new or empty folder.")
    return False


def open_or_create(path: UPath) -> Store:
    if not check_usable(path):
        write_attributes(path, Manifest())
    store = Store.open(path)
    for kind in _KINDS:
        zarr.open_group(**address(path / kind), mode="a")
    return store


def check_test_is_unseen(location: str, claims: list[Claim]) -> None:
    if any(claim.split != "test" for claim in claims):
        raise PanoPoseError(
            f"{location}: this store already gave its frames to training, so it cannot be --test. Use a new --out."
        )


def commit(
    store: Store, intake: Intake, sequences: list[Summary], singles: list[Summary], settings: DataSettings
) -> Store:
    """Add finished sequences, in place of earlier ones from the same location or with the same frames."""
    old = store.manifest
    sequences, copies = _without_copies(sequences)
    claims = _known_claims(store, intake, sequences)
    sequences = _merged(old.sequences, sequences)
    named: dict[str, Split] = dict.fromkeys(intake.validation, "validation")
    drives = drives_in(lists := old.lists | intake.lists)
    named |= dict.fromkeys(
        [*intake.test, *(one.location for one in sequences if drive_of(one.location) in drives)], "test"
    )
    twins = {} if intake.is_only_scored else _twins(store, sequences, named, claims)
    sequences, skipped = [one for one in sequences if one.location not in twins], [*twins.values(), *intake.skipped]
    footage = [
        Footage(StoredSequence(store.path, one).names(), claims.get(one.location, []), one.location in intake.listings)
        for one in sequences
    ]
    footage = [
        _all_on(named[summary.location], frames) if summary.location in named else _spare_walks(summary, frames)
        for summary, frames in zip(sequences, footage, strict=True)
    ]
    test_is_named = old.test_is_named or intake.test_is_named
    footage = decide(footage, settings, test_is_named=test_is_named, validation_is_named=bool(intake.validation))
    decided = list(zip(sequences, footage, strict=True))
    manifest = Manifest(
        sequences=sequences,
        singles=_merged(old.singles, singles),
        parts={summary.group: parts_of(frames) for summary, frames in decided},
        claims=claims | {summary.location: frames.claims for summary, frames in decided},
        people={one.group: old.people[one.group] for one in sequences if one.group in old.people},
        test_is_named=test_is_named,
        lists=lists,
        skipped=[*dict.fromkeys(skipped + copies)],
    )
    updated = Store(store.path, manifest)
    if not (updated.spans("train") or intake.is_only_scored):
        cause = "all of its footage is held out" + " or skipped" * bool(skips := told(manifest.skipped))
        raise PanoPoseError(f"{shown(store.path)}: {cause}. Add footage to train on.{skips}")
    check_scorable(lists, updated.held_out, told(manifest.skipped))
    if manifest != old:
        write_attributes(store.path, manifest)
    return updated


def enter_people(store: Store, sequences: list[StoredSequence]) -> Store:
    """Their masks are written. Those that they had before stay on the disk, for the runs that began with them."""
    people = store.manifest.people | {one.summary.group: one.people for one in sequences}
    if (manifest := store.manifest.model_copy(update={"people": people})) != store.manifest:
        write_attributes(store.path, manifest)
    return Store(store.path, manifest)


def prune(store: Store, keep: set[str]) -> None:
    """Delete the groups that are neither listed nor in `keep`: replaced sequences, and unfinished ones."""
    keep = keep | {summary.group for summary in (*store.manifest.sequences, *store.manifest.singles)}
    for kind in _KINDS:
        for name in [child.name for child in (store.path / kind).iterdir()]:
            if re.fullmatch("[0-9a-f]{16}", name) and f"{kind}/{name}" not in keep:
                discard(store.path, f"{kind}/{name}")


def discard(store: UPath, group: str) -> None:
    path = store / group
    (path / "zarr.json").unlink(missing_ok=True)  # first, so that a half-deleted group does not pass for sealed
    if path.exists():
        path.fs.rm(path.path, recursive=True)


def _without_copies(sequences: list[Summary]) -> tuple[list[Summary], list[tuple[str, str]]]:
    """A copy could land on the other side of the split. Test footage comes first, so that is the one kept."""
    firsts: dict[str, Summary] = {}
    copies = []
    for summary in sequences:
        if (first := firsts.setdefault(summary.pixels, summary)) is not summary:
            copies.append((summary.name, f"{summary.location}: it is a copy of {first.location}, which is stored."))
    return list(firsts.values()), copies


def _twins(
    store: Store, sequences: list[Summary], named: dict[str, Split], claims: dict[str, list[Claim]]
) -> dict[str, tuple[str, str]]:
    """By location, those to skip since another has their frames of a KITTI drive, as odometry and raw footage do.

    Like copies, they could land on both sides of the split. Test footage stays, then what has a side, then the longest.
    """
    stored = {mark for one in store.manifest.sequences for mark in (one.location, one.pixels)}

    def is_new(one: Summary) -> bool:
        return stored.isdisjoint((one.location, one.pixels))

    def is_test(one: Summary) -> bool:
        return named.get(one.location) == "test" or {claim.split for claim in claims.get(one.location, [])} == {"test"}

    holders, twins = dict[tuple[str, int], Summary](), {}
    drives = [one for one in sequences if not one.camera.wraps]
    for one in sorted(drives, key=lambda one: (not is_test(one), is_new(one), one.location not in claims, -one.length)):
        frames = raw_frames(one.location, StoredSequence(store.path, one).names)
        first = holders[min(shared)] if (shared := frames & holders.keys()) else None
        if first and not is_new(one) and is_new(first):
            check_test_is_unseen(f"{first.location}, the same drive as {one.location}", claims.get(one.location, []))
        if first and is_new(one) and not is_test(one):
            side = "which is tested on" if is_test(first) else "which is stored"
            why = f"it shares frames of KITTI's {drive_of(one.location)} with {first.location}, {side}."
            twins[one.location] = one.name, f"{one.location}: {why} If it is other footage, rename its folder."
        else:
            holders |= dict.fromkeys(frames - shared, one)
    return twins


def _known_claims(store: Store, intake: Intake, sequences: list[Summary]) -> dict[str, list[Claim]]:
    """Footage that was moved or copied keeps its sides."""
    claims = intake.claims | store.manifest.claims
    earlier = {summary.pixels: summary for summary in store.manifest.sequences}
    for summary in sequences:
        twin = earlier.get(summary.pixels)
        if twin and twin.location != summary.location:
            names = StoredSequence(store.path, summary).names()
            parts = store.manifest.parts[twin.group]
            claims[summary.location] = [claim for part in parts for claim in claims_of(names, Part(*part))]
        if summary.location in intake.test:
            check_test_is_unseen(summary.location, claims.get(summary.location, []))
    return claims


def _merged(old: list[Summary], new: list[Summary]) -> list[Summary]:
    replaced = {mark for summary in new for mark in (summary.location, summary.pixels)}
    kept = [summary for summary in old if replaced.isdisjoint((summary.location, summary.pixels))]
    return sorted(kept + new, key=lambda summary: (natural_key(summary.location), summary.pixels))


def _spare_walks(summary: Summary, footage: Footage) -> Footage:
    """A tour's photos that are in no walk give no pair to score, and must not pass for all that training needs."""
    ends = [0, *summary.cuts, summary.length] if summary.pairs else []
    if not (alone := sum(stop - start == 1 for start, stop in pairwise(ends))):  # they come first
        return footage
    sides = sides_of(footage)[:alone]
    claims = [Claim(name, name, "train") for name, side in zip(footage.names, sides, strict=False) if side is None]
    return replace(footage, claims=[*footage.claims, *claims])


def _all_on(side: Split, footage: Footage) -> Footage:
    if None not in sides_of(footage):
        return footage
    return Footage(footage.names, [*footage.claims, *claims_of(footage.names, Part(0, len(footage.names), side))])
