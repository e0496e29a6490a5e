"""Vanishing points of a panorama's straight lines. A line's plane through the camera holds the line's direction."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from panopose.geometry.camera import Equirectangular
from panopose.geometry.rays import cross, dot, normalised

SHARP_DEG, BROAD_DEG = 2, 8
"""How far a line may miss a vanishing point, and how far the lines miss that it is compared with."""
_MIN_COHERENCE, _MIN_PIXELS, _MAX_BEND_PIXELS = 0.85, 8, 0.25
_LINES, _PAIRS, _PEAKS = 600, 400, 5


@dataclass(frozen=True)
class Lines:
    normals: np.ndarray
    """Of their planes through the camera, (n, 3)."""
    rays: np.ndarray
    """To their middles."""
    weights: np.ndarray
    """Long lines count for more than their length, since textures are full of short ones."""

    @classmethod
    def of(cls, grey: np.ndarray, usable: np.ndarray, R_world_camera: np.ndarray) -> Lines:
        """Edges are cut at their corners, and each piece is kept if a great circle fits it."""
        camera = Equirectangular(*grey.shape[::-1])
        pixels, pieces = _edge_pieces(grey, usable)
        rays, counts = camera.unproject(pixels) @ R_world_camera.T, np.bincount(pieces)
        moments = np.stack([np.bincount(pieces, a * b) for a in rays.T for b in rays.T], axis=1).reshape(-1, 3, 3)
        spreads, axes = np.linalg.eigh(moments / counts[:, None, None])
        bend, length = np.sqrt(spreads[:, :2].clip(min=0) * [1, 12]).T / camera.pixel_angle
        kept = (bend < _MAX_BEND_PIXELS) & (length > _MIN_PIXELS)
        return cls(axes[kept, :, 0], axes[kept, :, 2], length[kept].clip(max=5 * _MIN_PIXELS) ** 2)

    @classmethod
    def longest(cls, parts: list[Lines]) -> Lines:
        columns = zip(*((one.normals, one.rays, one.weights) for one in parts), strict=True)
        normals, rays, weights = map(np.concatenate, columns)
        rows = np.argsort(-weights)[:_LINES]
        return cls(normals[rows], rays[rows], weights[rows] / weights[rows].sum())

    def __len__(self) -> int:
        return len(self.weights)

    def pointing_at(self, directions: np.ndarray, within_deg: float) -> np.ndarray:
        """How well each line points at each direction, from 0 to 1, (d, n)."""
        sines = np.square(directions @ self.normals.T) / (1.001 - np.square(directions @ self.rays.T))
        return np.maximum(1 - sines / np.radians(within_deg) ** 2, 0)

    def support(self, directions: np.ndarray) -> np.ndarray:
        """The share of the lines that point at each direction, beyond those that a blurred peak would give."""
        sharp, broad = (self.pointing_at(directions, within) @ self.weights for within in (SHARP_DEG, BROAD_DEG))
        return (sharp - broad * SHARP_DEG / BROAD_DEG).clip(min=0)

    def upright_or_on_horizon(self, downs: np.ndarray) -> np.ndarray:
        """The share of the lines that roughly are, for each of `downs`."""
        on_horizon = np.maximum(1 - (1 - np.square(downs @ self.normals.T)) / np.radians(2 * SHARP_DEG) ** 2, 0)
        return (self.pointing_at(downs, 2 * SHARP_DEG) + on_horizon) @ self.weights

    def uncertainty_deg(self, directions: np.ndarray) -> np.ndarray:
        """Of vanishing points. Large if their lines are few, lie on one circle like a horizon, or lean like trees."""
        sharp, broad = (self.pointing_at(directions, within) * self.weights for within in (SHARP_DEG, BROAD_DEG))
        information = np.linalg.eigvalsh(self._moments(sharp / self.weights.max()))[:, 1]
        blur = broad.sum(axis=1) / (sharp.sum(axis=1) + 1e-9)
        return np.maximum(blur / 1.4, 1) / np.sqrt(information.clip(min=1e-4))

    def refined(self, directions: np.ndarray, *within_deg: float) -> np.ndarray:
        for within in within_deg:
            held = 1e-5 * (np.eye(3) - directions[:, :, None] * directions[:, None])  # one line fixes no point
            found = np.linalg.eigh(self._moments(self.pointing_at(directions, within) * self.weights) + held)[1][..., 0]
            directions = found * np.where(dot(found, directions) < 0, -1, 1)[:, None]
        return directions

    def vanishing_points(self) -> np.ndarray:
        """The strongest few, with either sign, and to a degree or two."""
        first, second = np.random.default_rng(0).choice(len(self), (2, _PAIRS), p=self.weights)
        crossings = normalised(cross(self.normals[first], self.normals[second]) + 1e-9)
        votes, left, peaks = self.pointing_at(crossings, 2 * SHARP_DEG), self.weights.copy(), []
        for _ in range(_PEAKS):
            peaks.append(best := (votes @ left).argmax())
            left *= votes[best] == 0
        return crossings[peaks]

    def _moments(self, votes: np.ndarray) -> np.ndarray:
        return (votes[:, None] * self.normals.T) @ self.normals


def _edge_pieces(grey: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points on edges, to a fraction of a pixel, and the number of the piece that each is on."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 0.7)
    dx, dy = cv2.Scharr(smooth, -1, 1, 0), cv2.Scharr(smooth, -1, 0, 1)
    on = (cv2.Canny(dx.astype(np.int16), dy.astype(np.int16), 30, 60, L2gradient=True) > 0) & usable
    on[[0, -1]] = on[:, [0, -1]] = False
    at = np.flatnonzero(on)
    xx, xy, yy = (cv2.blur(product, (3, 3)).take(at) for product in (dx * dx, dx * dy, dy * dy))
    on.flat[at] = np.hypot(xx - yy, 2 * xy) > _MIN_COHERENCE * (xx + yy)
    pieces = cv2.connectedComponents(on.view(np.uint8))[1].take(at)
    kept = (pieces > 0) & (np.bincount(pieces)[pieces] >= _MIN_PIXELS)
    at, is_upright, width = at[kept], (xx > yy)[kept], grey.shape[1]
    across = at + np.where(is_upright, 1, width) * np.arange(-1, 2)[:, None]
    before, peak, after = np.hypot(dx.take(across), dy.take(across))
    shift = ((after - before) / (2 * (2 * peak - before - after)).clip(min=1e-3)).clip(-0.7, 0.7)
    pixels = np.stack([at % width + shift * is_upright, at // width + shift * ~is_upright], axis=1) + 0.5
    return pixels, np.unique(pieces[kept], return_inverse=True)[1]
