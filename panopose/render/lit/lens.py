"""The faults of real 360° cameras and scanners, laid at random on a rendered panorama."""

import cv2
import numpy as np

from panopose.geometry.camera import Equirectangular, pixel_rays
from panopose.render import figures
from panopose.render.solids import any_colour, cloudy, render_solids

Random = np.random.Generator


def photographed(image: np.ndarray, ranges: np.ndarray, rng: Random) -> tuple[np.ndarray, np.ndarray]:
    """The range becomes 0 where the picture no longer shows the scene. A third of the pictures stay nearly clean."""
    strength = 0.25 if rng.random() < 1 / 3 else 1.0
    picture, ranges = _graded(image.astype(np.float32) / 255, strength, rng), ranges.copy()
    if strength == 1 and image.shape[1] == 2 * image.shape[0]:
        if rng.random() < 0.3:
            picture *= _seams(image.shape[1], rng)
        kind = rng.random()
        if kind < 0.45:
            _hide_poles(picture, ranges, rng)
        elif kind < 0.55:
            _add_logo(picture, ranges, rng)
        elif kind < 0.72:
            _add_carrier(picture, ranges, rng)
    return _recorded(picture, strength, rng), ranges


def _blurred(picture: np.ndarray, sigma: float) -> np.ndarray:
    margin = int(4 * sigma) + 1
    wrapped = cv2.copyMakeBorder(picture, 0, 0, margin, margin, cv2.BORDER_WRAP)
    return cv2.GaussianBlur(wrapped, (0, 0), sigma)[:, margin:-margin]


def _graded(picture: np.ndarray, strength: float, rng: Random) -> np.ndarray:
    """Automatic exposure, HDR's local tone mapping, glare, white balance, contrast and saturation."""
    size = picture.shape[1::-1]
    small = cv2.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), (128, 64), interpolation=cv2.INTER_AREA)
    middle = float(np.clip(small[8:-8].mean(), 0.08, 0.9))
    local = (middle / (_blurred(small, rng.uniform(2, 8)) + 0.02)) ** (strength * max(0, rng.uniform(-0.3, 0.45)))
    glare = _blurred((small - 0.85).clip(0), rng.uniform(1, 3)) * rng.uniform(0, 1.2)
    # Gains fade out towards white, which stays white.
    gain = cv2.resize(local, size)[..., None] - 1
    picture = (picture + gain * picture * (1 - picture**4) + cv2.resize(glare, size)[..., None]).clip(0, 1)
    aim = float(np.clip(rng.normal(0.53, 0.04 + 0.035 * strength), 0.3, 0.72))
    gamma = float(np.clip(np.log(aim) / np.log(middle), 0.55, 1.6)) ** rng.uniform(0.4, 1)
    levels = np.linspace(0, 1, 256)[:, None] ** gamma
    levels = levels + rng.normal(0.2, 0.2 * strength) * levels * (1 - levels) * (2 * levels - 1)
    warmth, green, exposure = rng.normal([0.015, 0, 0], strength * np.array([0.045, 0.012, 0.07]))
    balance = np.exp(np.array([warmth, green, -warmth]) * (1 - levels**6) + exposure)
    curves = ((levels + rng.normal(-0.005, 0.012 * strength) * (1 - levels)) * balance).astype(np.float32)
    saturation = np.exp(rng.normal(0.05, 0.2 * strength))
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    return cv2.transform(cv2.LUT(cv2.convertScaleAbs(picture, alpha=255), curves[:, None]), mixing)


def _seams(width: int, rng: Random) -> np.ndarray:
    """Each lens's gain, (1, width, 3)."""
    lenses = rng.choice([2, 2, 6])
    gains = np.exp(rng.normal(0, 0.02, (lenses, 1)) + rng.normal(0, 0.008, (lenses, 3))).astype(np.float32)
    columns = np.roll(gains[np.arange(width) * lenses // width], rng.integers(width), axis=0)
    return _blurred(columns[None], width * rng.uniform(0.002, 0.02))


def _hide_poles(picture: np.ndarray, ranges: np.ndarray, rng: Random) -> None:
    """A scanner sees neither pole, and fills them with black or smears the rim over them."""
    height, width = ranges.shape
    is_black, share = rng.random() < 0.45, rng.uniform(0.08, 0.18)
    ripple = rng.choice([0, 0.012]) * np.abs(np.sin(np.arange(width) * 6 * np.pi / width + rng.uniform(0, 3)))
    for view, unknown in ((picture, ranges), (picture[::-1], ranges[::-1])):
        rim = height * (share * rng.uniform(0.85, 1.1) + ripple)
        rows = int(rim.max()) + 1
        inward = (1 - np.arange(rows)[:, None] / rim)[..., None]
        edge = _blurred(view[rows : rows + 1].copy(), width / 60)
        fill = 0 if is_black else edge + inward.clip(0, 1) * (edge.mean(axis=1) - edge)
        view[:rows] += (inward * (height if is_black else 7)).clip(0, 1) * (fill - view[:rows])
        unknown[:rows][inward[..., 0] > 0] = 0


def _add_logo(picture: np.ndarray, ranges: np.ndarray, rng: Random) -> None:
    rows = max(2, int(len(ranges) * rng.uniform(0.04, 0.15)))
    is_ink = cloudy(rng, 4, 40, (rows, ranges.shape[1])) * np.hanning(rows)[:, None, None] > rng.uniform(0.5, 2)
    picture[-rows:], ranges[-rows:] = np.where(is_ink, any_colour(rng), any_colour(rng)) / 255, 0


def _add_carrier(picture: np.ndarray, ranges: np.ndarray, rng: Random) -> None:
    """A tripod, or someone who holds the camera."""
    carrier = (figures.on_tripod, figures.on_tripod, figures.on_stick, figures.on_head)[rng.integers(4)]
    height, width = ranges.shape
    rays = np.roll(pixel_rays(Equirectangular(width, height)), rng.integers(width), axis=1)
    colours, is_met = render_solids(carrier(rng, 1.5), rays, np.array([0.2, -0.5, 0.1]), 255 * picture)
    cover = _blurred(is_met.astype(np.float32), 0.6)[..., None]
    picture[:] = picture * (1 - cover) + _blurred(colours, 0.6) / 300
    ranges[cover[..., 0] > 0.1] = 0


def _recorded(picture: np.ndarray, strength: float, rng: Random) -> np.ndarray:
    """Blur or sharpening, noise and JPEG."""
    if rng.random() < 0.25 * strength:
        picture = _blurred(picture, rng.uniform(0.35, 0.7))
    else:
        picture = picture + rng.uniform(0, 0.4 + 0.5 * strength) * (picture - _blurred(picture, rng.uniform(0.7, 1.5)))
    grain = 0.015 * strength * rng.random() ** 2 * rng.standard_normal(picture.shape, np.float32)
    image = cv2.convertScaleAbs(np.maximum(picture + grain * (picture > 0.01), 0), alpha=255)
    if rng.random() < 0.5 * strength:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))]
        decoded = cv2.imdecode(cv2.imencode(".jpg", image[..., ::-1], quality)[1], cv2.IMREAD_COLOR_RGB)
        assert decoded is not None
        image = decoded
    return image
