"""The poses of linked views from their links alone, from which bundle adjustment starts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import bsr_array, csr_array, diags_array, eye_array, hstack, kron
from scipy.sparse.linalg import spsolve

from panopose.geometry.pose import invert, pose_from
from panopose.geometry.rays import lengths, normalised, tangents
from panopose.site.graph import Ends, Link
from panopose.site.pieces import Piece, T_camera_level
from panopose.site.views import View
from panopose.sync import PoseGraph, synchronise

BY_RANGE, BY_FLOOR, ALONG_A_CLIP = (0.5, 0.15, 0.02), (0.5, 0.02, 0.01), (0.1, 0.03, 0.002)
"""How far a link is off, by what gave its length: in degrees, as a share of that length, and in camera heights."""
_ACROSS = 0.01
"""As a share of its length: a direction is much surer than a length."""
_UNIT_DEVIATION = 0.3


@dataclass(frozen=True)
class Part:
    """Views that are linked, numbered in the order of their frames."""

    frames: np.ndarray
    views: list[View]
    links: dict[Ends, Link]
    pieces: list[Piece]


def averaged(part: Part, floors: list[float | None]) -> tuple[np.ndarray, PoseGraph]:
    """`T_world_camera`, and the links in the unit that fits best. `floors` has each link's `floor_depth`.

    That unit is the camera's height. A tripod keeps it, and each clip but the longest has a scale of its own.
    """
    to_level, count = np.stack([T_camera_level(view) for view in part.views]), len(part.views)
    ends, links = np.array(list(part.links)), list(part.links.values())
    is_step = np.isinf([link.odds for link in links])
    floor = np.where(is_step, np.nan, np.array(floors, float))
    errors = np.where(is_step[:, None], ALONG_A_CLIP, np.where(np.isnan(floor)[:, None], BY_RANGE, BY_FLOOR))
    T = to_level[ends[:, 0]] @ np.stack([link.T_first_second for link in links]) @ invert(to_level[ends[:, 1]])
    T[:, :3, 3] /= np.nan_to_num(floor, nan=1)[:, None]
    R = synchronise(graph := weighted(count, ends, T, errors))[:, :3, :3]

    others = sorted(part.pieces, key=lambda piece: -len(piece.views))[1:]
    in_piece = np.reshape([np.isin(part.frames[ends[:, 0]], one.frames) & is_step for one in others], (-1, len(T))).T
    centres, growth = _centres(graph, graph.steps(R), errors[:, 1], in_piece)
    T[:, :3, 3] *= (1 + in_piece @ growth.clip(-0.8))[:, None]
    return pose_from(R, centres), weighted(count, ends, T, errors)


def weighted(count: int, ends: np.ndarray, T: np.ndarray, errors: np.ndarray) -> PoseGraph:
    degrees, share, least = errors.T
    shift = least + share * lengths(T[:, :3, 3])
    return PoseGraph(count, ends[:, 0], ends[:, 1], T, 0.5 / np.radians(degrees) ** 2, shift**-2)


def _centres(graph: PoseGraph, steps: np.ndarray, along: np.ndarray, in_piece: np.ndarray) -> tuple[Any, Any]:
    """By robust least squares, with how much the steps of each piece must grow."""
    directions, rows, nodes = normalised(steps + 1e-9), np.arange(len(steps) + 1), eye_array(graph.count, format="csr")
    axes = np.concatenate([tangents(directions), directions[:, None]], axis=1)
    deviations = graph.lengths()[:, None] * np.where([False, False, True], along[:, None], _ACROSS) + 0.005
    whitening = bsr_array((axes / deviations[..., None], rows[:-1], rows)).tocsr()
    between = kron(nodes[graph.second] - nodes[graph.first], eye_array(3))
    A = whitening @ hstack([between, csr_array(np.repeat(in_piece, 3, axis=0) * -steps.reshape(-1, 1))]).tocsc()[:, 3:]
    b, trust = whitening @ steps.ravel(), np.ones(steps.size)
    holding = diags_array(np.r_[np.zeros(3 * graph.count - 3), np.full(in_piece.shape[1], _UNIT_DEVIATION**-2)])
    for _ in range(4):
        solution = spsolve((A.T * trust @ A + holding).tocsc(), A.T @ (trust * b))
        trust = np.repeat(1 / np.hypot(1, lengths((A @ solution - b).reshape(-1, 3)) / 2), 3)
    centres, growth = np.split(np.r_[0, 0, 0, solution], [3 * graph.count])
    return centres.reshape(-1, 3), growth
