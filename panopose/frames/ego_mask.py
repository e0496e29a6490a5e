"""Finds what moves with the camera, such as an operator, a tripod or a car's bonnet: the ego body.

It keeps its place in the image while the scene slides past. So does distant scenery as long as the camera does not
turn, but the ego body reaches down to where the ground is near, and near ground never keeps its place. A pinhole camera
does not see that far down, and is left to `dash_mask`.
"""

from collections.abc import Iterable
from functools import lru_cache

import cv2
import numpy as np

from panopose.frames.dash_mask import dash_mask
from panopose.geometry.camera import Camera, pixel_rays
from panopose.geometry.reframing import interpolate

WIDTH = 512
"""Frames are compared at this width, so there is no gain in decoding them larger."""
SAMPLES = 32
"""How many frames, spread over a sequence, are enough."""

_NOISE = 1.0
"""The gradient, in grey levels per pixel, that noise and compression can reach."""
_MARGIN_DEG = 1.5
_REACH_DEG = 60
"""The ego body reaches at least this far below the horizon."""
_HORIZON_DEG = 12
"""Distant scenery reaches at most this far below it."""
_STANDING_SHARE = 1 / 3
"""Of all headings."""

_MAX_DRIFT_DEG = 6
"""In footage that was levelled, the ego body sways under the camera."""
_PER_DEG = 2
"""Pixels per degree in the view from above."""
_CAP_DEG, _VIEW_DEG = 22, 60
"""How far from the nadir it is sought, and the ground around it."""
_MIN_MATCH = 0.4
_MIN_ISOTROPY = 0.35
"""Floorboards or a kerb along the way match in every frame, as a swaying body does. Real ones have about 0.6."""


def find_ego_mask(images: Iterable[np.ndarray], camera: Camera) -> np.ndarray:
    """True where RGB `images` show the scene, at the size of `camera`. All true without three different views."""
    small = camera.resized(WIDTH)
    views = _distinct([_channels(image, small) for image in images], camera)
    greys, blues = [view[0] for view in views], [view[-1] for view in views]
    if len(greys) < 3:
        return np.ones((camera.height, camera.width), bool)
    ego = _in_panoramas(greys, small) if camera.wraps else dash_mask(greys, blues, lambda v: _agreement(v)[0], small)
    return cv2.resize(ego.astype(np.float32), (camera.width, camera.height), interpolation=cv2.INTER_AREA) == 0


def _in_panoramas(greys: list[np.ndarray], camera: Camera) -> np.ndarray:
    # In a few frames, a turn can happen to cancel the motion of a patch of ground.
    ego = _ego_body(greys, camera, min_agreement=0.6 if len(greys) > 7 else 0.85)
    if _is_the_scene(ego, greys, camera):
        return np.zeros_like(ego)
    if swaying := _steadied(greys[:: 1 + len(greys) // 10], camera):
        turned, drift_deg = swaying
        nadir = _degrees_down(camera) > 90 - _CAP_DEG
        ego |= _grown(_ego_body(turned, camera, min_agreement=0.6) | nadir, drift_deg, camera)
    return _fill_holes(_grown(ego, _MARGIN_DEG, camera), camera)


def _ego_body(greys: list[np.ndarray], camera: Camera, min_agreement: float) -> np.ndarray:
    agreement, textured = _agreement(greys)
    fixed, moving = textured & (agreement > min_agreement), textured & (agreement < 0.35)
    return _connected(fixed | (_steady(greys, moving) & ~moving), fixed, camera)


def _is_the_scene(ego: np.ndarray, greys: list[np.ndarray], camera: Camera) -> bool:
    """Around a camera that stands while something large passes, the ground and what stands on it keep their place."""
    below_deg = _degrees_down(camera)
    if ego[(below_deg > _HORIZON_DEG) & (below_deg < 2 * _HORIZON_DEG)].mean() < _STANDING_SHARE:
        return False
    agreement, textured = _agreement(greys)
    votes = np.where(agreement > 0.6, 1, -1) * (textured & (below_deg < 0))
    return bool((votes.sum(axis=0) > 0).mean() > _STANDING_SHARE)


def _grown(ego: np.ndarray, margin_deg: float, camera: Camera) -> np.ndarray:
    return _morph(ego, cv2.MORPH_DILATE, 2 * round(np.radians(margin_deg) / camera.pixel_angle) + 1, camera)


def _channels(image: np.ndarray, camera: Camera) -> list[np.ndarray]:
    """Grey, and for a dash camera blue as well."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    size, channels = (camera.width, camera.height), [grey] if camera.wraps else [grey, image[..., 2]]
    return [cv2.resize(one, size, interpolation=cv2.INTER_AREA).astype(np.float32) for one in channels]


def _distinct(views: list[list[np.ndarray]], camera: Camera) -> list[list[np.ndarray]]:
    """Drops blank frames, and those taken while the camera stood, in which the whole scene keeps its place."""
    kept: list[list[np.ndarray]] = []
    for view in views:
        if view[0].std() > 2 and (not kept or _has_moved(kept[-1][0], view[0], camera)):
            kept.append(view)
    return kept


def _has_moved(first: np.ndarray, second: np.ndarray, camera: Camera) -> bool:
    """Traffic fills much of a standing dash camera's view, and its stamps and bonnet lie outside the middle rows."""
    rows, share = (slice(None), 0.25) if camera.wraps else (slice(len(first) // 4, -len(first) // 4), 0.5)
    agreement, textured = _agreement([first[rows], second[rows]])
    return (textured & (agreement < 0.6)).sum() > share * textured.sum()


def _agreement(greys: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Around each pixel: the mean correlation of gradients over all pairs of frames, and whether there are any."""
    total, energy = np.zeros((2, *greys[0].shape), np.float32), np.zeros_like(greys[0])
    for grey in greys:
        dx, dy = cv2.Sobel(grey, -1, 1, 0, scale=1 / 8), cv2.Sobel(grey, -1, 0, 1, scale=1 / 8)
        squares = dx * dx + dy * dy
        damping = 1 / np.sqrt(squares + (4 * _NOISE) ** 2)  # a passing bright edge must not outvote the others
        total[0] += dx * damping
        total[1] += dy * damping
        energy += squares * damping * damping
    across = cv2.blur((total**2).sum(axis=0) - energy, (7, 7)) / (len(greys) - 1)
    energy = cv2.blur(energy, (7, 7))
    return across / (energy + 1e-6), energy / len(greys) > 1 / 17


def _steady(greys: list[np.ndarray], moving: np.ndarray) -> np.ndarray:
    """Where brightness varies far less than in the moving scene. This covers the ego body's plain surfaces."""
    stack = np.reshape(greys, (len(greys), -1))
    levels = stack.mean(axis=1)
    gains = np.stack([np.ones_like(levels), levels.mean() / levels])  # exposure may drift
    variances = gains**2 @ stack**2 / len(greys) - (gains @ stack / len(greys)) ** 2
    spread = np.sqrt(variances.min(axis=0).clip(min=0)).reshape(moving.shape)
    return cv2.blur(spread, (3, 3)) < (0.3 * np.median(spread[moving]) if moving.any() else 0)


def _connected(still: np.ndarray, fixed: np.ndarray, camera: Camera) -> np.ndarray:
    """Near the horizon and above, only fixed texture straight over the body's lower part counts: a head, a pole."""
    below_deg = _degrees_down(camera)
    low, deep = below_deg > _HORIZON_DEG, below_deg > _REACH_DEG
    ego = _anchored(_morph(still, cv2.MORPH_CLOSE, 7, camera) & low, deep, fixed, camera)
    tall = (ego & (below_deg < _HORIZON_DEG + 2)).any(axis=0)
    return _anchored(ego | (_morph(fixed, cv2.MORPH_CLOSE, 9, camera) & ~low & tall), deep, fixed, camera)


def _anchored(still: np.ndarray, deep: np.ndarray, fixed: np.ndarray, camera: Camera) -> np.ndarray:
    """The still regions that reach `deep` and have fixed edges. A plain floor is still too, but has none."""
    labels = _regions(_morph(still, cv2.MORPH_OPEN, 5, camera), camera)
    sizes, edges = np.bincount(labels.ravel()), np.bincount(labels.ravel(), fixed.ravel())
    is_ego = (np.bincount(labels.ravel(), deep.ravel()) > 0) & (edges > np.maximum(0.002 * labels.size, 0.1 * sizes))
    return is_ego[labels] & (labels > 0)


def _fill_holes(ego: np.ndarray, camera: Camera) -> np.ndarray:
    """What it encloses or stands over, such as reflections in its paint, belongs to it."""
    ringed = ego | (ego.mean(axis=1, keepdims=True) > 0.75)
    ego = ego | np.logical_or.accumulate(ringed & (_degrees_down(camera) > _REACH_DEG), axis=0)
    labels = _regions(~ego, camera)
    weights = np.cos(np.radians(_degrees_down(camera))).ravel()
    areas = np.bincount(labels.ravel(), weights) / weights.sum()
    return ego | (areas < 0.1)[labels]


@lru_cache(maxsize=1)
def _degrees_down(camera: Camera) -> np.ndarray:
    """How far each pixel lies below the horizon."""
    return np.degrees(np.arcsin(pixel_rays(camera)[..., 1]))


def _regions(pixels: np.ndarray, camera: Camera) -> np.ndarray:
    """A label for each connected region, and 0 outside them."""
    labels = cv2.connectedComponents(pixels.astype(np.uint8), connectivity=4)[1]
    for row in np.flatnonzero(pixels[:, 0] & pixels[:, -1] & camera.wraps):
        if labels[row, -1] != labels[row, 0]:
            labels[labels == labels[row, -1]] = labels[row, 0]
    return labels


def _morph(pixels: np.ndarray, operation: int, size: int, camera: Camera) -> np.ndarray:
    padded = np.pad(pixels.astype(np.uint8), ((0, 0), (size, size)), "wrap" if camera.wraps else "edge")
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
    return cv2.morphologyEx(padded, operation, disc)[:, size:-size] > 0


def _steadied(greys: list[np.ndarray], camera: Camera) -> tuple[list[np.ndarray], float] | None:
    """Panoramas turned so that what is under the camera keeps its place, and the most that one was turned by.

    None if nothing sways there. Ground that slides by could pass for a body, but moves fastest under the camera.
    """
    pixels = _from_above(camera)
    views = [_sample(grey, pixels) for grey in greys]
    middle = views[len(views) // 2]
    if _isotropy(_cap(middle, _CAP_DEG)) < _MIN_ISOTROPY:
        return None
    found = [_register(middle, view) for view in views]
    matched = [index for index, (match, _) in enumerate(found) if match > _MIN_MATCH]
    if len(matched) < max(2, 0.75 * len(greys)):
        return None
    drifts = {index: float(np.linalg.norm(found[index][1])) for index in matched}
    farthest = max(matched[0], matched[-1], key=drifts.__getitem__)
    if max(drifts.values()) < 0.5 or _ground_motion_deg(middle, views[farthest]) < 2 * drifts[farthest]:
        return None
    rays = pixel_rays(camera)
    turned = [camera.project(rays @ cv2.Rodrigues(np.radians(found[index][1]))[0].T)[0] for index in matched]
    return [_sample(greys[index], at) for index, at in zip(matched, turned, strict=True)], max(drifts.values())


def _isotropy(view: np.ndarray) -> float:
    """The ratio of the structure tensor's eigenvalues: 0 for stripes, and 1 if edges run in all directions."""
    gradients = np.reshape(np.gradient(cv2.GaussianBlur(view, (0, 0), 1)), (2, -1))
    least, most = np.linalg.eigvalsh(gradients @ gradients.T)
    return float(least / (most + 1e-9))


def _from_above(camera: Camera) -> np.ndarray:
    """Where to sample a panorama for an equidistant view of the nadir, with x to the right and z down."""
    z, x = np.radians(np.mgrid[-_VIEW_DEG : _VIEW_DEG : 1 / _PER_DEG, -_VIEW_DEG : _VIEW_DEG : 1 / _PER_DEG])
    angle = np.hypot(x, z)
    shrink = np.sinc(angle / np.pi)
    return camera.project(np.stack([x * shrink, np.cos(angle), z * shrink], axis=-1))[0]


def _sample(grey: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return interpolate(grey, pixels.clip([-np.inf, 0.5], [np.inf, len(grey) - 0.5]), wraps=True)


def _register(reference: np.ndarray, view: np.ndarray) -> tuple[float, np.ndarray]:
    """The best correlation of the reference's centre with `view`, and the rotation vector for it, in degrees."""
    reference, view = (image - cv2.blur(image, (15, 15)) for image in (reference, view))
    centre = _VIEW_DEG * _PER_DEG
    candidates = []
    for yaw in range(-_MAX_DRIFT_DEG, _MAX_DRIFT_DEG + 1):
        turned = cv2.warpAffine(reference, cv2.getRotationMatrix2D((centre, centre), yaw, 1), reference.shape)
        scores = cv2.matchTemplate(_cap(view, _CAP_DEG + _MAX_DRIFT_DEG), _cap(turned, _CAP_DEG), cv2.TM_CCOEFF_NORMED)
        _, match, _, place = cv2.minMaxLoc(scores)
        x, z = np.array(place) / _PER_DEG - _MAX_DRIFT_DEG
        candidates.append((match, np.array([z, yaw, -x])))
    return max(candidates, key=lambda candidate: candidate[0])


def _cap(view: np.ndarray, radius_deg: int) -> np.ndarray:
    inside = slice((_VIEW_DEG - radius_deg) * _PER_DEG, (_VIEW_DEG + radius_deg) * _PER_DEG + 1)
    return view[inside, inside]


def _ground_motion_deg(first: np.ndarray, second: np.ndarray) -> float:
    """The median motion of what lies around the ego body."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    moved = np.linalg.norm(flow.calc(first.astype(np.uint8), second.astype(np.uint8), None), axis=-1)  # type: ignore[call-overload]
    _cap(moved, 35)[:] = np.nan
    return float(np.nanmedian(moved)) / _PER_DEG
