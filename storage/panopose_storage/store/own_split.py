"""The split that a data set comes with."""

from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.record import Listing, Sequence, unwrapped


def listings_of(sequences: list[Sequence]) -> dict[str, Listing]:
    """By location, for those that a data set's split names."""
    return {
        one.location: one.listing for one in map(unwrapped, sequences) if isinstance(one, ImageFolder) and one.listing
    }


def left_out(listings: dict[str, Listing]) -> dict[str, Listing]:
    """Of one source: what a data set's split does not use, unless the source holds nothing else of that set."""
    used = {listing.data_set for listing in listings.values() if listing.side != "unused"}
    return {at: listing for at, listing in listings.items() if listing.side == "unused" and listing.data_set in used}


def held_out(listings: dict[str, Listing]) -> tuple[set[str], set[str]]:
    """The locations to test on and to validate on. A data set with nothing to test on gives its validation list."""
    tested = {listing.data_set for listing in listings.values() if listing.side == "test"}
    held = {at: listing for at, listing in listings.items() if listing.side in ("test", "validation")}
    validation = {at for at, listing in held.items() if listing.side == "validation" and listing.data_set in tested}
    return set(held) - validation, validation
