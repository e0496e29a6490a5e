"""The table of methods."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from panopose.errors import PanoPoseError

if TYPE_CHECKING:
    from panopose.methods.method import Method, Variant

METHODS = {
    "panopose": "panopose.methods.panopose:PanoPose",
    "panopose-paper": "panopose.methods.panopose_paper:PaperPanoPose",
    "sfmlearner": "panopose.methods.sfmlearner:SfMLearner",
    "monodepth2": "panopose.methods.monodepth2:MonoDepth2",
    "nonlocal-dpt": "panopose.methods.nonlocal_dpt:NonLocalDPT",
    "bifuse++": "panopose.methods.bifuse:BiFuse",
    "ground": "panopose.methods.ground.method:Ground",
}
DEFAULT_METHODS = {"equirectangular": "panopose", "pinhole": "ground"}
"""By the camera's model."""


def method_type(name: str) -> type[Method]:
    if name == "five-point":
        raise PanoPoseError("five-point has nothing to train. It is a row of every run's metrics, and of a study's")
    if name not in METHODS:
        raise PanoPoseError(f"{name!r} is not a method. Choose from {', '.join(METHODS)}")
    return resolve_name(METHODS[name])


def first_preset(presets: Iterable[str], methods: Collection[str]) -> str:
    """That all the methods have."""
    return next(name for name in presets if all(name in method_type(method).presets for method in methods))


def variants_of(name: str) -> dict[str, Variant]:
    """A method that has some finds a drive's lengths in metres. Saved results may name one that is not in the table."""
    return method_type(name).variants if name in METHODS else {}
