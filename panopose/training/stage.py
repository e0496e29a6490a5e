"""What the loop needs of a method: its stages, and predictions by which to tell a collapse."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeAlias

import numpy as np
from jaxtyping import Float
from torch import Tensor

from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.tracking.result import FrameRecord
from panopose.training.batch import Batch
from panopose.training.windows import WindowSpec

Labeller: TypeAlias = Callable[[Iterable[tuple[FrameRecord, Picture]], Camera], np.ndarray]
"""From consecutive frames of training footage, with no truth, to a record for each."""


@dataclass(frozen=True)
class Stage:
    name: str
    steps: int
    windows: WindowSpec
    losses: Callable[[Batch], dict[str, Tensor]]
    """Named, weighted terms with one value per window. Their sum is minimised."""
    label: Labeller | None = None
    """For windows with `labels`."""
    label_needs_model: bool = False
    """Whether `label` uses the networks, as the stages before this one left them."""


@dataclass(frozen=True)
class Prediction:
    T_source_target: Float[Tensor, "b 4 4"]
    range_target: Float[Tensor, "b h w"]
    """In the unit of the pose's translation."""
    range_target_alone: Float[Tensor, "b h w"]
    """The same from the target image only."""


class Trainable(Protocol):
    """An `nn.Module` with these too. `panopose.methods.method.Method` says what each means."""

    camera: Camera
    rate_factors: Mapping[str, float]
    heavy: ClassVar[str]
    fused: ClassVar[str]

    def stages(self) -> list[Stage]: ...

    def predict(self, images: Tensor, masks: Tensor, camera: Camera) -> Prediction: ...
