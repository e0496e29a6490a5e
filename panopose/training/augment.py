"""Augmentation of panoramas, of pairs from a car's camera, and of any frame's colours."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from panopose.geometry.camera import Pinhole
from panopose.geometry.image import ray_grid, resize, sample, zoomed
from panopose.geometry.pose import pose_from
from panopose.geometry.warp import rotate
from panopose.training.batch import Batch, Fitted, on_device

MAX_TILT_DEG = 40
SMALL_TURN_DEG = 4
REPAINTED_SHARE = 0.8
DROPPED_SHARE = 0.1
TURN_DEG = (0.8, 2.0, 1.2)
"""The spread of each camera's own pitch, yaw and roll. A turn moves all of the scene exactly, whatever its range."""
REVERSED_SHARE, STANDING_SHARE = 0.12, 0.04
CROWDED_SHARE, PLACES = 0.7, 32
IN_FRONT, ABOVE_ROAD, NEARBY = 1.15, 0.1, 12
"""What is put into a frame is so many times nearer than what it hides. The other two are in camera heights."""


def reorient(batch: Batch) -> Batch:
    """Turn, mirror and reverse each window at random, so that no direction of travel is "forward".

    Features turn by whole patches, and are not mirrored: a patch's would still say on which side its edges lie.
    """
    width, features = batch.camera.width, batch.features
    turns = features.shape[-1] if features is not None else width if batch.labels is None else 64
    turns = turns if batch.camera.wraps else 1
    shares, flips, labels = [], [], []
    for row, generator in enumerate(batch.generators):
        shares.append(int(generator.integers(turns)) / turns)
        flips.append([axis for axis in (0, -1) if generator.random() < 0.5 and (axis == 0 or features is None)])
        if batch.labels is not None:
            labels.append(_reoriented_labels(batch.labels[row], shares[-1], flips[-1]))

    def moved(windows: Tensor) -> Tensor:
        changes = zip(windows, shares, flips, strict=True)
        return torch.stack([one.roll(round(share * one.shape[-1]), -1).flip(axes) for one, share, axes in changes])

    return replace(
        batch,
        images=moved(batch.images),
        masks=moved(batch.masks),
        labels=np.stack(labels) if labels else None,
        features=None if features is None else moved(features),
    )


def _reoriented_labels(labels: np.ndarray, share: float, flips: list[int]) -> np.ndarray:
    labels, side = labels[:: -1 if 0 in flips else 1].copy(), -1 if -1 in flips else 1
    M_new_old = np.diag([side, 1, 1]) @ Rotation.from_rotvec([0, 2 * np.pi * share, 0]).as_matrix()
    M = pose_from(M_new_old, np.zeros(3))
    labels["T_world_camera"] = M @ labels["T_world_camera"] @ M.T
    for name in ("range", "confidence"):
        labels[name] = np.roll(labels[name], round(share * labels[name].shape[-1]), -1)[..., ::side]
    return labels


def zoom(batch: Batch, zooms: tuple[float, ...], among: int) -> tuple[Batch, Float[Tensor, "b 4 4"]]:
    """Each window of a drive `zoomed` by one of the first of `zooms`, and `M_new_old`, which takes its points there.

    To the same camera that is a shorter street, as wide and as high: all is nearer, and the road stays where it was.
    """
    camera, chosen = batch.camera, [int(generator.integers(among)) for generator in batch.generators]
    assert isinstance(camera, Pinhole)
    factors = [zooms[one] for one in chosen]
    M_new_old = np.stack([np.diag([np.sign(factor), 1, 1 / abs(factor), 1]) for factor in factors])

    def moved(windows: Tensor, mode: str = "bilinear") -> Tensor:
        return torch.stack([zoomed(one, factor, camera, mode) for one, factor in zip(windows, factors, strict=True)])

    labels, features = batch.labels, batch.features
    if labels is not None:
        labels = labels.copy()
        for name in ("range", "confidence"):
            labels[name] = moved(torch.tensor(labels[name].astype(np.float32)[:, :, None]), "nearest")[:, :, 0].numpy()
        rays = ray_grid(camera.resized(labels["range"].shape[-1]), torch.device("cpu")).numpy()
        labels["range"] /= np.sqrt(1 + (np.square(factors) - 1).reshape(-1, 1, 1, 1) * rays[2] ** 2)
    if features is not None:
        features = torch.stack([one.chunk(len(zooms), 1)[k] for one, k in zip(features, chosen, strict=True)])
    masks = moved(batch.masks[:, :, None].float())[:, :, 0] > 0.99
    batch = replace(batch, images=moved(batch.images), masks=masks, labels=labels, features=features)
    return batch, on_device(M_new_old, batch.images.device, torch.float32)


def crowd(batch: Batch, strangers: Batch) -> tuple[Batch, Fitted]:
    """Most frames of a drive, with what stands nearby in another put into them, at any place across the road.

    Traffic has no labels. So this is how a depth-net sees near things in its lane, and one thing before another.
    """
    assert batch.labels is not None and strangers.labels is not None
    device, count = batch.images.device, batch.images.shape[1]
    own, other = (Fitted.from_labels(labels, device) for labels in (batch.labels, strangers.labels))
    _, down, ahead = ray_grid(batch.camera.resized(own.ranges.shape[-1]), device)
    places = [generator.integers(PLACES, size=count).tolist() for generator in batch.generators]
    is_crowded = batch.drawn(lambda generator: generator.random(count) < CROWDED_SHARE).bool()

    def moved(windows: Tensor) -> Tensor:
        pairs = zip(windows.flatten(0, 1), chain(*places), strict=True)
        return torch.stack([one.roll(place * one.shape[-1] // PLACES, -1) for one, place in pairs]).view_as(windows)

    def around(maps: Tensor, side: int) -> Tensor:
        return F.avg_pool2d(maps.float(), side, 1, side // 2, count_include_pad=False)

    def inverse(depth: Tensor, is_known: Tensor) -> Tensor:
        """With small holes closed, and 0 in large ones."""
        return (1 / depth).where(is_known, around(is_known / depth, 9) / around(is_known, 9).clamp(min=0.3))

    depth, confidence = moved(other.ranges * ahead), moved(other.confidence)
    near, behind = inverse(depth, confidence > 0), inverse(own.ranges * ahead, own.confidence > 0)
    is_put = (near > (IN_FRONT * behind).clamp(min=1 / NEARBY)) & (down / ahead < (1 - ABOVE_ROAD) * near)
    is_put = (around(is_put, 5) > 0.5) & (is_crowded & own.in_heights & other.in_heights)[..., None, None]

    def mixed(first: Tensor, second: Tensor) -> Tensor:
        return first.lerp(moved(second), resize(is_put.float(), first.shape[-1], wraps=False)[:, :, None])

    features = (
        None if batch.features is None or strangers.features is None else mixed(batch.features, strangers.features)
    )
    ranges, confidence = (depth / ahead).where(is_put, own.ranges), confidence.where(is_put, own.confidence)
    batch = replace(batch, images=mixed(batch.images, strangers.images), features=features)
    return batch, replace(own, ranges=ranges, confidence=confidence)


def mirror(batch: Batch) -> Batch:
    """Mirror half of the windows, as Godard et al. 2019 do. Kept features allow only a turn."""
    if batch.features is not None:
        return reorient(batch)
    chosen = batch.drawn(lambda generator: np.array(generator.random() < 0.5)).bool().view(-1, 1, 1, 1)
    images = batch.images.flip(-1).where(chosen[..., None], batch.images)
    return replace(batch, images=images, masks=batch.masks.flip(-1).where(chosen, batch.masks))


def drop_channels(batch: Batch) -> Float[Tensor, "b n c rows columns"] | None:
    """The features, without some of their channels, so that the heads rest on many and carry over to other scenes."""
    if (features := batch.features) is None:
        return None
    kept = batch.drawn(lambda generator: generator.random(features.shape[2]) > DROPPED_SHARE)
    return features * (kept / (1 - DROPPED_SHARE))[:, None, :, None, None]


def jitter_colours(batch: Batch) -> Float[Tensor, "b n 3 h w"]:
    """Each frame with an exposure, white balance and black level of its own."""
    count = batch.images.shape[1]
    draws = batch.drawn(lambda generator: generator.uniform(-1, 1, (count, 5)))[..., None, None]
    gain = torch.exp(0.2 * draws[:, :, :1] + 0.07 * draws[:, :, 1:4])
    return (batch.images * gain + 0.04 * draws[:, :, 4:]).clamp(0, 1)


def repaint(batch: Batch) -> Batch:
    """Change the hue and saturation of most windows, so that range is not learned from one scene's colours."""
    mixes = batch.drawn(_colour_mix)
    return replace(batch, images=torch.einsum("bij,bnjhw->bnihw", mixes, batch.images).clamp(0, 1).contiguous())


def _colour_mix(generator: np.random.Generator) -> np.ndarray:
    if generator.random() > REPAINTED_SHARE:
        return np.eye(3)
    grey = np.full((3, 3), 1 / 3)
    hue = Rotation.from_rotvec(generator.uniform(-np.pi, np.pi) * np.ones(3) / np.sqrt(3)).as_matrix()
    return grey + generator.uniform(0.2, 1.4) * (hue - grey)


def random_rotation(generator: np.random.Generator) -> np.ndarray:
    """Half of the time the small turn between two video frames, else any yaw and a large tilt."""
    if generator.random() < 0.5:
        return Rotation.from_rotvec(generator.normal(0, SMALL_TURN_DEG, 3), degrees=True).as_matrix()
    yaw, heading = generator.uniform(-180, 180, 2)
    return Rotation.from_euler("yxy", [yaw, generator.uniform(0, MAX_TILT_DEG), heading], degrees=True).as_matrix()


def rotation_pairs(batch: Batch) -> tuple[Batch, Float[Tensor, "b 3 3"]]:
    """Pair a turned copy of each window's first frame with that frame. Also returns `R_source_target`."""
    R_source_target = batch.drawn(random_rotation)
    source = torch.cat([batch.images[:, 0], batch.masks[:, :1].float()], dim=1)
    pairs = torch.stack([rotate(source, R_source_target, batch.camera), source], dim=1)
    return replace(batch, images=pairs[:, :, :3], masks=pairs[:, :, 3] > 0.99), R_source_target


@dataclass(frozen=True)
class Changes:
    frames: np.ndarray
    """Which of each window's frames its two new ones show, (b, 2)."""
    M_old_new: np.ndarray
    """How each new camera is turned and mirrored, (b, 2, 3, 3)."""


def shaken(batch: Batch, camera: Pinhole) -> tuple[Batch, Changes]:
    """Each pair as the narrower `camera` sees it, turned, half of the time mirrored, and at times reversed or still."""
    draws = [_draw(generator) for generator in batch.generators]
    changes = Changes(*map(np.stack, zip(*draws, strict=True)))
    both = torch.cat([batch.images, batch.masks[:, :, None].float()], dim=2)
    both = both[torch.arange(len(both))[:, None], torch.tensor(changes.frames)].flatten(0, 1)
    M = both.new_tensor(changes.M_old_new).flatten(0, 1)
    pixels, visible = batch.camera.project(torch.einsum("bij,jhw->bhwi", M, ray_grid(camera, both.device)))
    seen = sample(both, pixels, wraps=False).unflatten(0, (-1, 2))
    masks = (seen[:, :, 3] > 0.99) & visible.unflatten(0, (-1, 2))
    return replace(batch, images=seen[:, :, :3], masks=masks, camera=camera), changes


def _draw(generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    chance, mirror = generator.random(), np.diag([generator.choice([-1, 1]), 1, 1])
    frames = [0, 0] if chance < STANDING_SHARE else [1, 0] if chance > 1 - REVERSED_SHARE else [0, 1]
    turns = Rotation.from_rotvec(generator.normal(0, TURN_DEG, (2, 3)) * generator.random(), degrees=True)
    return np.array(frames), turns.as_matrix() @ mirror
