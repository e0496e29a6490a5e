"""What the user asked to have stored, as far as headers tell. A run lists its sources once, here."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Calibration
from panopose.intrinsics import Stated, read_intrinsics
from panopose.settings import Projection
from panopose_storage.files import digest, shown, to_path
from panopose_storage.sources import Found, is_store, only_sequence, open_singles, open_source
from panopose_storage.sources.data_sets.kitti_lists import ListedFrame, drive_of, drives_in, is_list, read_lists
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.masks import with_mask
from panopose_storage.sources.record import Listing, Sequence, unwrapped
from panopose_storage.store import Store
from panopose_storage.store.listed import check_scorable
from panopose_storage.store.split import Claim


@dataclass
class Intake:
    """Sequences are named by their location."""

    sources: list[str]
    test_sources: list[str]
    singles_source: str | None
    stores: dict[str, Store] = field(default_factory=dict)
    """The sources and test sources that are stores."""
    sequences: dict[str, Sequence] = field(default_factory=dict)
    """Those to test on come first."""
    test: set[str] = field(default_factory=set)
    singles: dict[str, Sequence] = field(default_factory=dict)
    by_source: dict[str, list[str]] = field(default_factory=dict)
    claims: dict[str, list[Claim]] = field(default_factory=dict)
    """The sides that frames have in the stores among the sources."""
    test_is_named: bool = False
    skipped: list[tuple[str, str]] = field(default_factory=list)
    listings: dict[str, Listing] = field(default_factory=dict)
    """Where the data sets' own splits put their sequences."""
    validation: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    """What the user should know about the footage."""
    lists: dict[str, list[ListedFrame]] = field(default_factory=dict)
    """The lists of frames among the test sources, and those of the stores among the sources."""
    is_only_scored: bool = False
    """Whether the store is for scoring finished models, so that its split means nothing."""

    @property
    def camera_model(self) -> str:
        """All the footage is of one kind."""
        return next(iter(self.sequences.values())).camera.model

    @property
    def inputs(self) -> list[str]:
        """Every location that the user named."""
        return [*self.sources, *self.test_sources, *filter(None, [self.singles_source])]

    @property
    def lone_store(self) -> Store | None:
        """The store that is all that was named. It is used where it lies."""
        return self.stores.get(self.sources[0]) if len(self.inputs) == 1 else None

    def own_test(self, source: str) -> set[str]:
        """What the splits of its data sets would hold out of `source`, if nothing else were named."""
        alone = Intake([source], [], None, sequences={at: self.sequences[at] for at in self.by_source[source]})
        alone.listings = {at: listing for at, listing in self.listings.items() if at in alone.sequences}
        _split_as_listed(alone)
        return alone.test

    def record(self) -> dict[str, Any]:
        """By which an output folder knows the footage again."""
        return {
            "sources": sorted(shown(to_path(source)) for source in self.sources),
            "test": sorted(shown(to_path(source)) for source in self.test_sources),
            "singles": self.singles_source and shown(to_path(self.singles_source)),
            "fingerprint": digest(
                sorted(sequence.fingerprint() for sequence in (self.sequences | self.singles).values()),
                sorted(self.stores[source].fingerprint() for source in self.sources if source in self.stores),
                *self.lists.values(),
            ),
        }


def take_in(
    sources: list[str],
    test: list[str] | None = None,
    singles: str | None = None,
    intrinsics: Stated = None,
    projection: Projection | None = None,
    mask: str | None = None,
) -> Intake:
    """Footage that is named both ways is test footage, and is not trained on."""
    if not sources:
        raise PanoPoseError("No source was given. Name a video, a folder of frames or a store.")
    if listed := next(filter(is_list, sources), None):
        raise PanoPoseError(
            f"{shown(listed)}: a list is no footage. Name the folder of the drives, and give the list of test frames "
            "as --test: all other drives are then trained on."
        )
    intake = Intake(sources, test or [], singles, test_is_named=bool(test))
    left_out: dict[str, tuple[str, str]] = {}
    lens = read_intrinsics(intrinsics, projection)

    def add(source: str) -> None:
        if is_store(source):
            if mask is not None:
                raise PanoPoseError(
                    f"{shown(source)}: a store keeps the masks it was made with. Give --mask to preprocess."
                )
            store = intake.stores[source] = Store.open(source)
            found = Found(list(store.sequences), store.skipped)
        else:
            found = open_source(source, lens, projection=projection, mask=mask)
        left_out.update(_add(intake, source, found))

    for source in filterfalse(is_list, intake.test_sources):
        add(source)
    intake.test = set(intake.sequences)
    for source in sources:
        add(source)
        if source in intake.stores:
            _inherit(intake, intake.stores[source])
    for source in filter(is_list, intake.test_sources):
        _hold_out_listed(intake, source)
    if intake.test == set(intake.sequences):
        raise PanoPoseError(
            f"{shown(sources[0])}: --test names all of it, which leaves nothing to train on. "
            f"Name other footage, or leave out --test to have a part held out.{told(intake.skipped)}"
        )
    intake.skipped += [clip for at, clip in left_out.items() if at not in intake.sequences]
    _split_as_listed(intake)
    if singles is not None:
        unrelated = open_singles(singles, projection)
        intake.singles[unrelated.location] = unrelated
        _keep_apart(intake, unrelated.location)
    _check_one_kind([*intake.sequences.values(), *intake.singles.values()])
    if lens and not lens.size:
        _check_one_size(intake.sequences.values())
    return intake


def open_stored(
    store: str, intrinsics: Stated = None, *, projection: Projection | None = None, mask: str | None = None
) -> Sequence:
    """What `open_sequence` is to other sources. A store keeps its own camera."""
    read_intrinsics(intrinsics, projection)
    sequence = only_sequence(store, list(Store.open(store).sequences))
    return sequence if mask is None else with_mask(sequence, mask)


def check_fits(intake: Intake, store: Store) -> None:
    """Whether the footage can join what the store holds and it does not replace."""
    if any(one.path == store.path and one.manifest != store.manifest for one in intake.stores.values()):
        raise PanoPoseError(f"{shown(store.path)}: another command changed it just now. Run this one again.")
    kept = [one for one in (*store.sequences, *store.singles) if one.location not in intake.sequences]
    _check_one_kind([*kept, *intake.sequences.values()])


def told(skipped: list[tuple[str, str]], most: int = 3) -> str:
    """To follow an error of which skipped clips may be the cause. It starts with a space."""
    more = f" {len(skipped) - most} more were skipped." * (len(skipped) > most)
    return "".join(f" Skipped {reason}" for _, reason in skipped[:most]) + more


def listings_of(sequences: list[Sequence]) -> dict[str, Listing]:
    """By location, for those that a data set's split names."""
    folders = [one for one in map(unwrapped, sequences) if isinstance(one, ImageFolder)]
    return {one.location: one.listing for one in folders if one.listing}


def _add(intake: Intake, source: str, found: Found) -> dict[str, tuple[str, str]]:
    """Returns, by location, the name of each sequence that its data set's split leaves out, and why."""
    listings = listings_of(found.sequences)
    # What a split does not use is kept if the source holds nothing else of that data set.
    used = {listing.data_set for listing in listings.values() if listing.side != "unused"}
    left_out = {at: one for at, one in listings.items() if one.side == "unused" and one.data_set in used}
    intake.listings |= listings
    intake.notes += [note for note in found.notes if note not in intake.notes]
    intake.skipped += [clip for clip in found.skipped if clip not in intake.skipped]
    intake.by_source[source] = [one.location for one in found.sequences if one.location not in left_out]
    for sequence in found.sequences:
        if sequence.location not in left_out:
            intake.sequences.setdefault(sequence.location, sequence)
    names = {one.location: one.name for one in found.sequences}
    return {at: (names[at], f"{at}: {one.why_unused} Name it as a source to use it.") for at, one in left_out.items()}


def _hold_out_listed(intake: Intake, source: str) -> None:
    """Whole drives, since the neighbours of a listed frame show the same scene."""
    lists = read_lists([source])
    if not (drives := [at for at in intake.sequences if drive_of(at) in drives_in(lists)]):
        raise PanoPoseError(
            f"{shown(source)}: none of the drives that it lists is in the footage, such as "
            f"{min(drives_in(lists))}_sync. Name the folder of KITTI's raw drives as a source.{told(intake.skipped)}"
        )
    check_scorable(lists, [intake.sequences[at] for at in drives], told(intake.skipped))
    intake.lists |= read_lists(intake.test_sources)
    intake.by_source[source] = drives
    intake.test |= set(drives)
    intake.sequences = {at: intake.sequences[at] for at in drives} | intake.sequences
    intake.claims = {at: claims for at, claims in intake.claims.items() if at not in drives}


def _split_as_listed(intake: Intake) -> None:
    """A list is not held out if that leaves nothing to train on, and `--test` takes the place of the test lists.

    A data set with nothing to test on gives its validation list for that.
    """
    tested = {listing.data_set for listing in intake.listings.values() if listing.side == "test"}
    held = {at: listing for at, listing in intake.listings.items() if listing.side in ("test", "validation")}
    validation = {at for at, listing in held.items() if listing.side == "validation" and listing.data_set in tested}
    test = set(held) - validation
    if not intake.test and set() < test < set(intake.sequences):
        first = {location: one for location, one in intake.sequences.items() if location in test}
        intake.sequences, intake.test, intake.test_is_named = first | intake.sequences, test, True
    if validation | intake.test < set(intake.sequences):
        intake.validation = validation - intake.test


def _check_one_kind(sequences: list[Sequence]) -> None:
    kinds = {sequence.camera.wraps: sequence.location for sequence in reversed(sequences)}
    if len(kinds) > 1:
        raise PanoPoseError(
            f"{kinds[False]}: its pinhole frames cannot share a store with the panoramas of {kinds[True]}. "
            "Give each kind its own --out."
        )


def _check_one_size(sequences: Iterable[Sequence]) -> None:
    sized = (((one.camera.width, one.camera.height), one) for one in sequences)
    places = {size: one.location for size, one in sized if one.calibration == Calibration.GIVEN}
    if len(places) > 1:
        first, second = [f"{location} is {width}×{height}" for (width, height), location in places.items()][:2]
        raise PanoPoseError(
            f"{first} and {second}, so one --intrinsics cannot fit both. Preprocess them into a store in turn."
        )


def _inherit(intake: Intake, store: Store) -> None:
    intake.test_is_named |= store.manifest.test_is_named
    intake.lists |= store.manifest.lists
    intake.singles |= {singles.location: singles for singles in store.singles}
    for location, claims in store.manifest.claims.items():
        if location not in intake.test:
            intake.claims.setdefault(location, claims)


def _keep_apart(intake: Intake, singles: str) -> None:
    """Singles that lie in an archive are no sequence. As one, their held-out frames would be trained on."""
    if singles not in intake.sequences:
        return
    if singles in intake.test or [singles] in intake.by_source.values():
        raise PanoPoseError(f"{singles}: it is given both as footage and as --singles. Give it one way only.")
    del intake.sequences[singles]
    intake.by_source = {source: [at for at in found if at != singles] for source, found in intake.by_source.items()}
