"""How a cross-dataset study divides its one store: train on a source, and test on the others."""

from dataclasses import dataclass, replace

from panopose.errors import PanoPoseError
from panopose.settings import DataSettings
from panopose_storage.files import shown, to_path
from panopose_storage.sources import is_store
from panopose_storage.split import Footage, Part, decide, parts_of
from panopose_storage.store import Store
from panopose_storage.store.intake import take_in


@dataclass(frozen=True)
class Source:
    """By the locations of its sequences."""

    train: frozenset[str]
    """All but its own test sequences."""
    test: frozenset[str]
    """Its own test sequences, or else all."""


def crossed_sources(sources: list[str], test: list[str], settings: DataSettings) -> dict[str, Source]:
    """Each is taken alone, so that its test set does not depend on the others. `test` is never trained on."""
    found = {shown(to_path(name)): _source(name, settings, name in test) for name in [*sources, *test]}
    if len(found) < 2:
        raise PanoPoseError("A cross-dataset study trains on one source and tests on the others. Name two or more.")
    everything = [location for source in found.values() for location in source.train | source.test]
    if len(set(everything)) < len(everything):
        twice = next(location for location in everything if everything.count(location) > 1)
        raise PanoPoseError(f"{twice}: it lies in two sources, so it would be trained and tested on. Name it once.")
    return found


def _source(name: str, settings: DataSettings, test_only: bool) -> Source:
    intake = take_in([name], [], None, *settings.reading)
    everything, own = frozenset(intake.sequences), frozenset(intake.test)
    if is_store(name) and (store := Store.open(name)).manifest.test_is_named:
        sides = {
            one.location: {part.split for part in store.manifest.parts[one.summary.group]} for one in store.sequences
        }
        own = frozenset(location for location in sides if sides[location] == {"test"})
    return Source(frozenset() if test_only else everything - own, own or everything)


def crossed(store: Store, sources: dict[str, Source], chosen: str, settings: DataSettings) -> Store:
    """The store as the trials of the source `chosen` see it. Singles are left out, since they may be another's."""
    trained = [one for one in store.sequences if one.location in sources[chosen].train]
    divided = decide([Footage(one.names(), []) for one in trained], settings, test_is_named=True)
    apart = tuple(source.test for name, source in sources.items() if name != chosen)
    parts = {
        one.group: [Part(0, one.length, "test")] if any(one.location in test for test in apart) else []
        for one in store.manifest.sequences
    } | {one.summary.group: parts_of(footage) for one, footage in zip(trained, divided, strict=True)}
    return replace(store, manifest=store.manifest.model_copy(update={"parts": parts, "singles": []}), apart=apart)
