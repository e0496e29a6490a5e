"""What a run starts from: the base model, an earlier run or nothing, with the settings that follow from that."""

from dataclasses import dataclass

from panopose.config import Config, build_method, changed_networks, resolve_config
from panopose.errors import MissingWeights
from panopose.geometry.camera import Pinhole
from panopose.inference.model import BASE_FILE, Model, names_base
from panopose.methods import method_type
from panopose.methods.method import Method
from panopose.training.labels import CAR_HEIGHT
from panopose_storage.files import shown, to_path
from panopose_storage.store.intake import Intake


@dataclass(frozen=True)
class Start:
    config: Config
    model: Model | None
    """Whose weights it takes."""
    is_base: bool
    news: str | None
    """Says in a line which it is."""


def choose_start(
    method: str,
    preset: str,
    overrides: list[str],
    footage: Intake,
    run: str | None,
    model: Model | None,
    as_released: bool,
) -> Start:
    """`model` is that of `run`, which the user named. The `overrides` win over all that follows from the start."""

    def resolved(settings: list[str], earlier: Model | None = None) -> Config:
        inherited = earlier.config if earlier else None
        return resolve_config(method, preset, settings, inherited, footage.camera_model, as_released)

    kind, is_base, plain = method_type(method), names_base(run), resolved([])
    is_adaptive, why = preset in kind.adaptive_presets and not as_released, ""
    if is_adaptive and model is None:
        if changed := changed_networks(plain, resolved(overrides)):
            why = f", since the settings change its networks (model.{changed[0]})"
        else:
            model, is_base = Model.load(BASE_FILE), True

    beneath = {}
    if is_adaptive:
        beneath = resolved(overrides, model).model.budget(preset, training_frames(footage), model is not None)
    if model and footage.singles and not as_released:  # they are for the stage that such a run leaves out
        beneath |= {f"model.{key}": getattr(plain.model, key) for key in plain.model.continuing}
    if plain.camera_model == Pinhole.model and hasattr(plain.model, "camera_height"):
        beneath["model.camera_height"] = resolved(overrides).data.camera_height or usual_height(footage)
    config = resolved([*(f"{key}={value}" for key, value in beneath.items()), *overrides], model)

    news: str | None
    if is_base or run is not None:
        news = f"Starting from {'the base model' if is_base else shown(to_path(str(run)))}."
    elif as_released:
        news = "Going on with the settings of the earlier PanoPose that began this run."
    else:
        news = f"Starting without the base model{why}." if kind.adaptive_presets else None
    return Start(config, model, is_base, news)


def training_frames(footage: Intake) -> int:
    """As the headers tell, before a video is thinned and a share is held out."""
    return max(1, sum(one.length for location, one in footage.sequences.items() if location not in footage.test))


def usual_height(footage: Intake) -> float:
    """The camera's, in the longest training sequence that knows it."""
    known = [one for at, one in footage.sequences.items() if one.camera_height and at not in footage.test]
    return max(((one.length, one.camera_height or 0) for one in known), default=(0, CAR_HEIGHT))[1]


def starting_model(config: Config, earlier: Model | None) -> Model:
    method = build_method(config)
    load_backbone(method)
    if earlier:
        method.load_state_dict(earlier.method.state_dict())
    else:
        method.load_pretrained()
    return Model(method, config)


def load_backbone(method: Method) -> None:
    """Now, so that a machine that is offline is told before any work."""
    try:
        if method.backbone:
            method.backbone.load()
    except MissingWeights as error:
        raise MissingWeights(f"{error} Or train other networks from nothing: --set model.pretrained=false") from None
