"""Pose graphs in g2o's text format."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from upath import UPath

from panopose.errors import PanoPoseError
from panopose.geometry.pose import pose_from
from panopose.sync.graph import PoseGraph
from panopose_storage.files import reading, shown, to_path
from panopose_storage.tables import numbers_of

VERTEX, EDGE = "VERTEX_SE3:QUAT", "EDGE_SE3:QUAT"
_LAYOUTS = {
    VERTEX: (8, "`id x y z qx qy qz qw`"),
    EDGE: (30, "`i j x y z qx qy qz qw`, then the information matrix's upper triangle"),
}
_NO_MEASUREMENTS = ("FIX", "PARAMS_")
_LARGEST = 1e50
_LARGEST_ID = 2**53
"""Up to here a float, which a TUM time is, holds every whole number."""


def read_g2o(path: str | Path | UPath) -> tuple[np.ndarray, PoseGraph]:
    """The vertex ids in rising order, and the connected graph whose nodes they are. The vertices' poses are unused."""
    file = to_path(path)
    vertices, edges = _read_records(file)
    if not len(vertices) + len(edges):
        raise PanoPoseError(f"{shown(file)}: it has no {VERTEX} or {EDGE} lines. Give a 3-D pose graph in g2o format.")
    ids = _vertex_ids(file, vertices, edges)
    _refuse(file, edges, (np.abs(edges) > _LARGEST).any(axis=1), "a number is too large to compute with. Correct it")
    first, second = np.searchsorted(ids, edges[:, 1:3].T)
    information = np.zeros((len(edges), 6, 6))
    rows, columns = np.triu_indices(6)
    information[:, rows, columns] = information[:, columns, rows] = edges[:, 10:]
    tau, kappa = _precisions(information[:, :3, :3]), _precisions(information[:, 3:, 3:]) / 2
    _refuse(
        file, edges, ~((tau > 0) & (kappa > 0)), "the information matrix gives no weight. Make its diagonal positive"
    )
    graph = PoseGraph(len(ids), first, second, _poses(file, edges), kappa, tau)
    _check_connected(file, ids, graph)
    return ids, graph


def _read_records(file: UPath) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and the edges. A row holds the line's number, then the numbers on it."""
    records: dict[str, list[np.ndarray]] = {VERTEX: [], EDGE: []}
    for number, (word, *fields) in _lines(file):
        tag = word.upper()
        if tag in records:
            records[tag].append(_row(file, number, tag, fields))
        elif not tag.startswith(_NO_MEASUREMENTS):
            raise PanoPoseError(
                f"{shown(file)}, line {number}: {word[:30]!r} is not a record that is read. "
                f"Give a 3-D pose graph of {VERTEX} and {EDGE} lines, with # before any comment."
            )
    return np.array(records[VERTEX]).reshape(-1, 9), np.array(records[EDGE]).reshape(-1, 31)


def _lines(file: UPath) -> Iterator[tuple[int, list[str]]]:
    with reading(file), file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, start=1):
            if "\0" in line:
                raise PanoPoseError(f"{shown(file)}: this is not UTF-8 text. Save it as UTF-8.")
            if fields := line.partition("#")[0].replace(",", " ").split():
                yield number, fields


def _row(file: UPath, number: int, tag: str, fields: list[str]) -> np.ndarray:
    count, layout = _LAYOUTS[tag]
    with suppress(ValueError):  # quicker than `numbers_of`, which says what is wrong
        values = list(map(float, fields))
        if len(values) == count and all(map(math.isfinite, values)):
            return np.array([number, *values])
    where = f"{shown(file)}, line {number}"
    return np.array([number, *numbers_of(fields, count, where, f"Write it as {tag} and {layout}.")])


def _vertex_ids(file: UPath, vertices: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A file with no vertex lines at all has the vertices that its edges name."""
    for rows, named in ((vertices, vertices[:, 1:2]), (edges, edges[:, 1:3])):
        unfit = ((named != named.round()) | (np.abs(named) >= _LARGEST_ID)).any(axis=1)
        _refuse(file, rows, unfit, "a vertex id must be a whole number below 2^53. Renumber the vertices")
    if not len(vertices):
        return np.unique(edges[:, 1:3])
    ids, first_seen = np.unique(vertices[:, 1], return_index=True)
    repeated = ~np.isin(np.arange(len(vertices)), first_seen)
    _refuse(file, vertices, repeated, "an earlier vertex has the same id. Give each vertex its own")
    for row, end in np.argwhere(~np.isin(edges[:, 1:3], ids)):
        raise PanoPoseError(
            f"{shown(file)}, line {edges[row, 0]:.0f}: the edge names vertex {edges[row, 1 + end]:.0f}, "
            f"which has no {VERTEX} line. Add the vertex, or remove the edge."
        )
    return ids


def _poses(file: UPath, edges: np.ndarray) -> np.ndarray:
    unfit = np.abs(np.linalg.norm(edges[:, 6:10], axis=1) - 1) > 0.02
    _refuse(file, edges, unfit, "the quaternion's length is not 1. Write the pose as `x y z qx qy qz qw`")
    return pose_from(Rotation.from_quat(edges[:, 6:10]).as_matrix(), edges[:, 3:6])


def _precisions(blocks: np.ndarray) -> np.ndarray:
    """3 / tr(block⁻¹), as SE-Sync weights edges. Where that is not positive, the mean of the positive eigenvalues'."""
    values = np.linalg.eigvalsh(blocks)
    positive = values > 1e-12 * np.abs(values).max(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        whole = 3 / np.sum(1 / values, axis=1)
        partial = positive.sum(axis=1) / np.sum(1 / values, axis=1, where=positive)
    regular = np.abs(values).min(axis=1) > 1e-12 * np.abs(values).max(axis=1)
    return np.where(regular & np.isfinite(whole) & (whole > 0), whole, partial)


def _check_connected(file: UPath, ids: np.ndarray, graph: PoseGraph) -> None:
    parts = graph.parts()
    if parts.any():
        raise PanoPoseError(
            f"{shown(file)}: the graph is disconnected: it has {parts.max() + 1} parts, and no edges lead from vertex "
            f"{ids[0]:.0f} to vertex {ids[parts > 0][0]:.0f}. Add edges that join the parts, or give each its own file."
        )


def _refuse(file: UPath, rows: np.ndarray, wrong: np.ndarray, cause_and_remedy: str) -> None:
    if wrong.any():
        raise PanoPoseError(f"{shown(file)}, line {rows[wrong.argmax(), 0]:.0f}: {cause_and_remedy}.")
