"""What the user asked to have stored, as far as headers tell."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from panopose.errors import PanoPoseError
from panopose.settings import Projection
from panopose_storage.files import shown
from panopose_storage.sources import Found, Intrinsics, is_store, open_singles, open_source
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.lens import pinhole
from panopose_storage.sources.record import Listing, Sequence, unwrapped
from panopose_storage.store import Store
from panopose_storage.store.manifest import Claim

# JOINED: The split that a data set comes with.


def listings_of(sequences: list[Sequence]) -> dict[str, Listing]:
    """By location, for those that a data set's split names."""
    return {
        one.location: one.listing for one in map(unwrapped, sequences) if isinstance(one, ImageFolder) and one.listing
    }


def unlisted(listings: dict[str, Listing]) -> dict[str, Listing]:
    """Of one source: what a data set's split does not use, unless the source holds nothing else of that set."""
    used = {listing.data_set for listing in listings.values() if listing.side != "unused"}
    return {at: listing for at, listing in listings.items() if listing.side == "unused" and listing.data_set in used}


def held_out(listings: dict[str, Listing]) -> tuple[set[str], set[str]]:
    """The locations to test on and to validate on. A data set with nothing to test on gives its validation list."""
    tested = {listing.data_set for listing in listings.values() if listing.side == "test"}
    held = {at: listing for at, listing in listings.items() if listing.side in ("test", "validation")}
    validation = {at for at, listing in held.items() if listing.side == "validation" and listing.data_set in tested}
    return set(held) - validation, validation


# JOINED: What the user asked to have stored, as far as headers tell.


@dataclass
class Intake:
    """Sequences are named by their location."""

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


def take_in(
    sources: list[str],
    test: list[str],
    singles: str | None,
    intrinsics: Intrinsics | None = None,
    projection: Projection | None = None,
    mask: str | None = None,
) -> Intake:
    """Footage that is named both ways is test footage, and is not trained on."""
    if not sources:
        raise PanoPoseError("No source was given. Name a video, a folder of frames or a store.")
    if mask is not None and (stores := list(filter(is_store, [*sources, *test]))):
        raise PanoPoseError(f"{shown(stores[0])}: a store keeps the masks it was made with. Give --mask to preprocess.")
    intake = Intake(test_is_named=bool(test))
    left_out: dict[str, tuple[str, str]] = {}
    for source in test:
        left_out |= _add(intake, source, open_source(source, intrinsics, projection=projection, mask=mask))
    intake.test = set(intake.sequences)
    for source in sources:
        left_out |= _add(intake, source, open_source(source, intrinsics, projection=projection, mask=mask))
        if is_store(source):
            _inherit(intake, Store.open(source))
    if intake.test == set(intake.sequences):
        raise PanoPoseError(
            f"{shown(sources[0])}: --test names all of it, which leaves nothing to train on. "
            "Name other footage, or leave out --test to have a part held out."
        )
    intake.skipped += [clip for at, clip in left_out.items() if at not in intake.sequences]
    _split_as_listed(intake)
    if singles is not None:
        unrelated = open_singles(singles, projection)
        intake.singles[unrelated.location] = unrelated
        _keep_apart(intake, unrelated.location)
    _check_one_kind([*intake.sequences.values(), *intake.singles.values()])
    if intrinsics:
        _check_one_size(intake.sequences.values(), intrinsics)
    return intake


def check_fits(intake: Intake, store: Store) -> None:
    """Whether the footage can join what the store holds and it does not replace."""
    kept = [one for one in (*store.sequences, *store.singles) if one.location not in intake.sequences]
    _check_one_kind([*kept, *intake.sequences.values()])


def _add(intake: Intake, source: str, found: Found) -> dict[str, tuple[str, str]]:
    """Returns, by location, the name of each sequence that its data set's split leaves out, and why."""
    listings = listings_of(found.sequences)
    left_out = unlisted(listings)
    intake.listings |= listings
    intake.notes += [note for note in found.notes if note not in intake.notes]
    intake.skipped += [clip for clip in found.skipped if clip not in intake.skipped]
    intake.by_source[source] = [one.location for one in found.sequences if one.location not in left_out]
    for sequence in found.sequences:
        if sequence.location not in left_out:
            intake.sequences.setdefault(sequence.location, sequence)
    names = {one.location: one.name for one in found.sequences}
    return {at: (names[at], f"{at}: {one.why_unused} Name it as a source to use it.") for at, one in left_out.items()}


def _split_as_listed(intake: Intake) -> None:
    """A list is not held out if that leaves nothing to train on, and `--test` takes the place of the test lists."""
    test, validation = held_out(intake.listings)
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


def _check_one_size(sequences: Iterable[Sequence], intrinsics: Intrinsics) -> None:
    sized = (((one.camera.width, one.camera.height), one) for one in sequences)
    places = {size: one.location for size, one in sized if one.camera == pinhole(size, intrinsics)}
    if len(places) > 1:
        first, second = [f"{location} is {width}×{height}" for (width, height), location in places.items()][:2]
        raise PanoPoseError(
            f"{first} and {second}, so one --intrinsics cannot fit both. Preprocess them into a store in turn."
        )


def _inherit(intake: Intake, store: Store) -> None:
    intake.test_is_named |= store.manifest.test_is_named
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
