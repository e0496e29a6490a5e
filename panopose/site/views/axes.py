"""Which way is down in one photo, and which way its walls run."""

import cv2
import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Equirectangular, pixel_rays
from panopose.geometry.pose import angle_between
from panopose.geometry.rays import normalised
from panopose.geometry.reframing import look_up
from panopose.tracking.guide import SiteNetwork
from panopose.tracking.levelling.gravity import MIN_UPRIGHT_SHARE
from panopose.tracking.levelling.vanishing import Lines
from panopose.tracking.levelling.world import levelled
from panopose.tracking.result import Segment

DOWN = np.array([0.0, 1, 0])
KNOWN_TILT, GUESSED_TILT = np.radians([0.4, 3])
UPRIGHT_DEG = 30
"""Lines fit a bare room's three axes alike. One that is so near the camera's own down is taken for down."""
MIN_WALL_SHARE = 0.08
_CAMERA, _COARSE, _MIN_LINES = Equirectangular(1024, 512), Equirectangular(64, 32), 10
_AZIMUTHS = np.radians(np.arange(0, 180, 0.25))


def lines_of(picture: Picture) -> Lines | None:
    small = picture.resized(_CAMERA)
    usable = np.ones(small.image.shape[:2], bool) if small.mask is None else small.mask
    lines = Lines.of(cv2.cvtColor(small.image, cv2.COLOR_RGB2GRAY), usable, np.eye(3))
    return Lines.longest([lines]) if len(lines) > _MIN_LINES else None


def down_of(picture: Picture, lines: Lines | None, network: SiteNetwork) -> tuple[np.ndarray, float]:
    """With how far it may be off. Vertical lines make it exact. Without them, the network's floor is a guess."""
    alone = levelled(Segment(np.zeros(1, int), np.eye(4)[None]), {0: picture}, _CAMERA, None)[0]
    down = alone.T_world_camera[0, 1, :3]
    if not _is_near(down, DOWN) and not (alone.is_level and _is_near(down, -DOWN)) and (own := _vertical(lines, DOWN)):
        return own
    if found := _vertical(lines, down):
        return found
    if not alone.is_level:
        down = _floor_normal(picture, network) if _is_near(down, DOWN) else DOWN
    return _vertical(lines, down) or (down, GUESSED_TILT)


def wall_azimuth(lines: Lines | None, R_level_camera: np.ndarray) -> float:
    """Up to quarter turns. NaN unless the level lines run mostly two ways that are square to each other."""
    if lines is None:
        return np.nan
    directions = np.stack([np.sin(_AZIMUTHS), 0 * _AZIMUTHS, np.cos(_AZIMUTHS)], axis=1) @ R_level_camera
    support = lines.support(directions).reshape(2, -1).sum(axis=0)
    apart = np.abs(np.angle(np.exp(4j * (_AZIMUTHS[: len(support)] - (best := _AZIMUTHS[support.argmax()]))))) / 4
    return best if support.max() > max(MIN_WALL_SHARE, 2 * support[apart > np.radians(4)].max()) else np.nan


def _is_near(direction: np.ndarray, other: np.ndarray) -> bool:
    return bool(angle_between(direction, other) < np.radians(UPRIGHT_DEG))


def _vertical(lines: Lines | None, guess: np.ndarray) -> tuple[np.ndarray, float] | None:
    if lines is None:
        return None
    vertical = lines.refined(guess[None], 4, 3, 2, 1, 1)
    is_sure = (uncertainty := lines.uncertainty_deg(vertical)[0]) < 1 and lines.support(vertical) > MIN_UPRIGHT_SHARE
    return (vertical[0], max(np.radians(uncertainty), KNOWN_TILT)) if is_sure else None


def _floor_normal(picture: Picture, network: SiteNetwork) -> np.ndarray:
    look, rays = network.look(picture.image), pixel_rays(_COARSE).reshape(-1, 3)
    shows, ranges = (
        look_up(one, _COARSE.resized(one.shape[1]).project(rays)[0]) for one in (look.is_scene, look.range)
    )
    rows = shows & (rays[:, 1] > 0.45)
    return normalised(np.linalg.lstsq(rays[rows], 1 / ranges[rows])[0]) if rows.mean() > 0.1 else DOWN
