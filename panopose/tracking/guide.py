"""A trained network, as the tracker asks it for help."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from panopose.frames.motion import WIDTH, MotionMeter
from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera, pixel_areas, pixel_rays
from panopose.geometry.pose import invert, transform
from panopose.geometry.rays import normalised
from panopose.geometry.reframing import interpolate, look_up

MIN_MATCH = 0.5
"""The network relates any two frames. It is believed if its warp makes their details correlate this well."""


class Estimate(Protocol):
    @property
    def T_first_second(self) -> np.ndarray: ...
    @property
    def range_first(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Look:
    """What a network makes of one upright panorama. Its maps are equirectangular, each of its own size."""

    range: np.ndarray
    """In camera heights."""
    descriptors: np.ndarray
    """Of its patches, each of length 1, (rows, columns, c)."""
    is_scene: np.ndarray
    """False on people, their tripod and the sky."""


class Network(Protocol):
    """What the tracker needs of `inference.model.Model`."""

    def predict(
        self,
        first: np.ndarray,
        second: np.ndarray,
        first_mask: np.ndarray | None,
        second_mask: np.ndarray | None,
        camera: Camera,
    ) -> Estimate: ...

    def depth(self, image: np.ndarray, camera: Camera) -> np.ndarray: ...


class SiteNetwork(Protocol):
    """What joining a site needs of it."""

    def look(self, image: np.ndarray) -> Look: ...


@dataclass(frozen=True)
class Relation:
    T_first_second: np.ndarray
    range_first: np.ndarray
    camera: Camera

    def carry(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The turn from the first frame to the second, and where `rays` (n, 3) of the first lie in it."""
        T_second_first, ranges = invert(self.T_first_second), look_up(self.range_first, self.camera.project(rays)[0])
        return T_second_first[:3, :3], normalised(transform(T_second_first, rays * ranges[:, None]))


class Guide:
    """Lengths are in the network's unit."""

    def __init__(self, model: Network, camera: Camera) -> None:
        self.model, self._camera, self._meter = model, camera, MotionMeter(camera)

    def relate(self, first: Picture, second: Picture) -> Relation | None:
        """None if the network's pose and range do not explain the two frames."""
        relation = self.predict(first, second)
        return relation if self.explains(relation, first, second) else None

    def predict(self, first: Picture, second: Picture) -> Relation:
        estimate = self.model.predict(first.image, second.image, first.mask, second.mask, self._camera)
        return Relation(estimate.T_first_second, estimate.range_first, self._camera)

    def range_alone(self, picture: Picture) -> np.ndarray:
        return self.model.depth(picture.image, self._camera)

    def explains(self, relation: Relation, first: Picture, second: Picture) -> bool:
        if not (np.isfinite(relation.T_first_second).all() and np.isfinite(relation.range_first).all()):
            return False
        small = self._camera.resized(WIDTH)
        a, b = (self._meter.view(one.image, one.mask).detail for one in (first, second))
        pixels = small.project(relation.carry(pixel_rays(small).reshape(-1, 3))[1])[0].reshape(*a.shape, 2)
        b = interpolate(b, pixels, wraps=True)
        areas = pixel_areas(small)
        return bool(np.sum(areas * a * b) > MIN_MATCH * np.sqrt(np.sum(areas * a * a) * np.sum(areas * b * b)) + 1e-9)
