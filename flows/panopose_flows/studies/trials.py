"""A study's trials: each point of it, resolved to a config, for every seed and training source."""

import re
from dataclasses import dataclass, field, replace
from functools import cache

import torch

from panopose.config import Config, build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.evaluation.results import FIVE_POINT
from panopose.evaluation.systems import systems_of
from panopose.methods import DEFAULT_METHODS
from panopose.settings import DataSettings, keys_of
from panopose.training.stage import Stage
from panopose_flows.studies.study import Changes, Study, Value
from panopose_storage.files import digest, shown, to_path
from panopose_storage.store import Store
from panopose_storage.store.intake import Intake
from panopose_storage.store.split import Footage, Part, decide, parts_of

FLEXIBLE_STAGE = "photometric"
"""With `equal_steps`, it takes the steps that a trial has more or fewer than the first."""

Point = dict[str, str | int | None]
"""Settings by their dotted names. None is a setting that the trial leaves to the preset, or does not have."""


@dataclass(frozen=True)
class Trial:
    label: str
    config: Config | None
    """None for five-point, which is only evaluated."""
    systems: tuple[str, ...]
    settings: dict[str, str] = field(default_factory=dict)
    """What differs from the preset."""
    source: str | None = None
    """In a cross-dataset study, the one that it trains on."""
    as_released: bool = False
    """Whether its preset is that of 0.1.0."""

    @property
    def name(self) -> str:
        """Of its folder. It stands for all that the results depend on, so an edited study reuses what still applies."""
        if self.config is None:
            return f"{FIVE_POINT}-{digest(self.source)[:8]}"
        # Saved trials are named without these.
        unnamed = {part: getattr(self.config, part).added_at_default() for part in ("data", "model", "train")}
        unnamed["data"].add("segmented_frames")
        settings = self.config.model_dump(mode="json", exclude=unnamed)
        settings["train"]["accumulation"] = self.config.train.accumulation or 1  # and with this for the default
        mark = digest(settings, sorted(self.systems), self.source)[:8]
        return f"{re.sub('[^a-z0-9-]', '', self.config.method)}-seed{self.config.seed}-{mark}"

    @property
    def point(self) -> Point:
        """Its place in the study's search space."""
        method, seed = (self.config.method, self.config.seed) if self.config else (FIVE_POINT, None)
        return {
            **self.settings,
            "method": method,
            "seed": seed,
            "systems": ",".join(self.systems),
            "source": self.source,
        }

    @property
    def stages(self) -> list[Stage]:
        """Of networks that have no weights."""
        return _stages(self.config.model_copy(update={"seed": 0})) if self.config else []

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)


@cache
def _stages(config: Config) -> list[Stage]:
    with torch.device("meta"):  # no weights are made
        stages = build_method(config).stages()
    return [stage for stage in stages if stage.steps]


def search_space(trials: list[Trial]) -> dict[str, list[str | int | None]]:
    """The values that each setting takes."""
    points = [trial.point for trial in trials]
    return {key: list(dict.fromkeys(one.get(key) for one in points)) for key in sorted(set().union(*points))}


def trial_at(point: Point, trials: list[Trial]) -> Trial:
    return next(trial for trial in trials if dict.fromkeys(point) | trial.point == point)


def make_trials(
    study: Study, preset: str, overrides: list[str], camera_model: str, as_released: bool = False
) -> list[Trial]:
    """A point's own settings win over `overrides`, and those over the study's `set`."""
    shared = {key: as_text(value) for key, value in study.set.items()} | dict(map(_split, overrides))
    seeds = [shared.pop("seed")] if "seed" in shared else list(dict.fromkeys(map(str, study.seeds)))
    points = [_resolve(study, one, preset, shared, camera_model, as_released) for one in study.points().items()]
    if not (trainable := [point for point in points if point.config]):
        raise PanoPoseError("it has nothing to train. Add a method beside five-point")
    for unused in (key for key in shared if not any(key in point.settings for point in trainable)):
        _with(trainable[0], {unused: shared[unused]})  # says which setting was meant
    if study.equal_steps:
        points = [_with_budget(point, trainable[0]) if point.config else point for point in points]
    return [_with(point, {}, seed) for point in points for seed in (seeds if point.config else seeds[:1])]


def _resolve(
    study: Study, point: tuple[str, Changes], preset: str, shared: dict[str, str], kind: str, as_released: bool
) -> Trial:
    label, changes = point[0], dict(point[1])
    method = str(changes.pop("method", study.method or DEFAULT_METHODS[kind]))
    systems = changes.pop("systems", list[Value](study.systems))
    if method == FIVE_POINT:
        if changes or kind != "equirectangular":
            raise PanoPoseError("five-point takes no settings, and is for panoramas")
        return Trial(label or method, None, (FIVE_POINT,))
    if fixed := [key for key in changes if key == "seed" or key.startswith("data.")]:
        raise PanoPoseError(f"{fixed[0]} cannot vary here: trials share one store, and `seeds` lists their seeds")
    plain = resolve_config(method, preset, [], camera_model=kind)
    if plain.camera_model != kind:
        raise PanoPoseError(f"{method} cannot learn from {kind} frames. Choose another study, or other footage")
    known = set(keys_of(plain.model_dump(mode="json"))) - {f"model.{key}" for key in plain.model.fixed}
    settings = {key: text for key, text in shared.items() if key in known}
    trial = Trial(label or method, plain, _systems(method, systems), as_released=as_released)
    return _with(trial, settings | {key: as_text(value) for key, value in changes.items()})


def _with(trial: Trial, changes: dict[str, str], seed: str = "0") -> Trial:
    if (old := trial.config) is None:
        return trial
    settings = trial.settings | changes
    overrides = [f"{key}={text}" for key, text in (settings | {"seed": seed}).items()]
    try:
        config = resolve_config(old.method, old.preset, overrides, None, old.camera_model, trial.as_released)
    except PanoPoseError as error:
        raise PanoPoseError(f"{trial.label}: {str(error).removeprefix('--set ')}") from None
    return replace(trial, config=config, settings=settings)


def _with_budget(trial: Trial, first: Trial) -> Trial:
    assert trial.config and first.config
    if trial.config.train.batch_size != (size := first.config.train.batch_size):
        trial = _with(trial, {"train.batch_size": str(size)})
    if trial.steps == (total := first.steps):
        return trial
    own = sum(stage.steps for stage in trial.stages if stage.name == FLEXIBLE_STAGE)
    if not own or own + total <= trial.steps:
        raise PanoPoseError(f"{trial.label}: its {trial.steps} steps cannot be made {total}. Turn `equal_steps` off")
    return _with(trial, {f"model.{FLEXIBLE_STAGE}_steps": str(own + total - trial.steps)})


def _systems(method: str, named: object) -> tuple[str, ...]:
    known = systems_of(method)
    systems = tuple(dict.fromkeys(map(str, named if isinstance(named, list) else [named])))
    if not systems or not set(systems) <= set(known):
        raise PanoPoseError(f"systems: {method} has {', '.join(known)}, and the study asks for {named}")
    return systems


def _split(override: str) -> tuple[str, str]:
    key, equals, text = override.partition("=")
    if not equals:
        raise PanoPoseError(f"--set {override}: there is no value. Write KEY=VALUE")
    return key, text


def as_text(value: Value) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else "null" if value is None else str(value)


@dataclass(frozen=True)
class Source:
    """How a cross-dataset study divides one, by the locations of its sequences."""

    train: frozenset[str]
    """All but its own test sequences."""
    test: frozenset[str]
    """Its own test sequences, or else all."""


def crossed_sources(footage: Intake) -> dict[str, Source]:
    """Each is taken alone, so that its test set does not depend on the others. `--test` is never trained on."""
    found = {shown(to_path(name)): _source(name, footage) for name in footage.inputs}
    if len(found) < 2:
        raise PanoPoseError("A cross-dataset study trains on one source and tests on the others. Name two or more.")
    everything = [location for source in found.values() for location in source.train | source.test]
    if len(set(everything)) < len(everything):
        twice = next(location for location in everything if everything.count(location) > 1)
        raise PanoPoseError(f"{twice}: it lies in two sources, so it would be trained and tested on. Name it once.")
    return found


def _source(name: str, footage: Intake) -> Source:
    everything, own = frozenset(footage.by_source[name]), frozenset(footage.own_test(name))
    if (store := footage.stores.get(name)) and store.manifest.test_is_named:
        sides = {
            one.location: {part.split for part in store.manifest.parts[one.summary.group]} for one in store.sequences
        }
        own = frozenset(location for location in sides if sides[location] == {"test"})
    return Source(frozenset() if name in footage.test_sources else everything - own, own or everything)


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
