"""How a part may bend: a graph of some of its frames, each with a place, a scale and a heading of its own."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.sparse.linalg import spsolve
from scipy.spatial import distance_matrix
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import pose_from, rotation_angle
from panopose.geometry.rays import lengths
from panopose.gps.earth import from_map, on_map
from panopose.sync.graph import connected_parts
from panopose.tracking.result import Segment

MAX_NODES = 1000
"""Along the paths. Each photo is one more."""
_SHORTEST = 0.05


@dataclass(frozen=True)
class Graph:
    """A row is a frame's place in the segment."""

    nodes: np.ndarray
    """Rows, (k,)."""
    edges: np.ndarray
    """Pairs of nodes, (e, 2)."""
    spans: np.ndarray
    """Their lengths, in `reach`, since drift grows as the scene passes."""
    is_step: np.ndarray
    """The edges that lead onward along a path."""
    turns: np.ndarray
    """Radians by which a camera that is not panoramic turns along them, away from the points that carry its scale."""
    is_loose: np.ndarray
    """The edges across which the scale may jump."""
    shares: sparse.csr_array
    """How much each frame follows each node, (n, k)."""
    reach: float
    """The typical range of the scene."""

    def placing(self, flat: np.ndarray) -> sparse.csr_array:
        """Takes the nodes' new places and their factors, (2k,), to the new places of the frames at `flat`."""
        shares = self.shares.tocoo()
        arms = shares.data * (flat[shares.row] - flat[self.nodes[shares.col]])
        return sparse.hstack([self.shares, sparse.csr_array((arms, shares.coords), shares.shape)], "csr")

    def across(self, sign: int) -> sparse.csr_array:
        """For each edge, its second node's value plus `sign` times its first's."""
        nodes = sparse.eye_array(len(self.nodes), format="csr")
        return nodes[self.edges[:, 1]] + sign * nodes[self.edges[:, 0]]


def graph_of(segment: Segment, starts: list[int], is_panorama: bool) -> Graph:
    """`starts` are the first frames of the sources. Paths do not lead from one to the next, nor through photos."""
    centres, frames = segment.T_world_camera[:, :3, 3], segment.frames
    is_photo = np.isin(frames, segment.photos)
    follows = (np.diff(np.searchsorted(starts, frames, "right")) == 0) & ~is_photo[1:] & ~is_photo[:-1]
    walked = np.cumulative_sum(lengths(np.diff(centres, axis=0)) * follows, include_initial=True)
    observers = _observers(segment)
    ranges = lengths(segment.points - centres[observers[0]])
    reach = float(np.median(ranges)) if len(ranges) else float(lengths(np.ptp(centres, axis=0))) / 20
    is_node = np.r_[True, ~follows] | np.r_[~follows, True]
    is_node[1:] |= np.diff(walked // max(reach / 2, walked[-1] / MAX_NODES)) > 0
    nodes = np.flatnonzero(is_node)
    before = np.cumsum(is_node) - 1
    after = np.minimum(before + 1, len(nodes) - 1)
    onward = (walked - walked[nodes[before]]) / (walked[nodes[after]] - walked[nodes[before]]).clip(min=1e-12)
    rows = np.tile(np.arange(len(frames)), 2)
    shares = sparse.csr_array((np.r_[1 - onward, onward], (rows, np.r_[before, after])), (len(frames), len(nodes)))

    # Points that were seen again, after a detour or in another source, tie those places as loops and pairs do.
    stretch = np.cumulative_sum(~follows, include_initial=True)
    detours = np.abs(np.diff(walked[observers], axis=0)[0]) > 3 * (
        lengths(np.diff(centres[observers], axis=0)[0]) + reach
    )
    revisits = observers.T[detours | (stretch[observers[0]] != stretch[observers[1]])]
    named = np.searchsorted(frames, np.reshape([*segment.loops, *segment.pairs], (-1, 2))).clip(max=len(frames) - 1)
    ties = np.where(onward < 0.5, before, after)[np.vstack([revisits, named])]
    chain = np.flatnonzero(follows[nodes[:-1]])[:, None] + np.arange(2)
    edges = np.unique(np.sort(np.vstack([chain, ties[ties[:, 0] != ties[:, 1]]])), axis=0)
    edges = _connected(edges, centres[nodes])
    spans = (lengths(np.diff(centres[nodes[edges]], axis=1)[:, 0]) / reach).clip(min=_SHORTEST)
    guessed = before[np.isin(frames, segment.guessed_scale)]
    is_step = (np.diff(edges)[:, 0] == 1) & np.r_[follows, False][nodes[edges[:, 0]]]
    R = segment.T_world_camera[nodes[edges], :3, :3]
    turns = rotation_angle(R[:, 0].mT @ R[:, 1]) * (is_step & (not is_panorama))
    return Graph(nodes, edges, spans, is_step, turns, is_step & np.isin(edges[:, 0], guessed), shares, reach)


def bent(segment: Segment, graph: Graph, places: np.ndarray, factors: np.ndarray) -> Segment:
    """With the nodes at `places`, turned and scaled by `factors`. Heights are only scaled, so nothing tilts."""
    T, y = segment.T_world_camera, segment.T_world_camera[graph.nodes, 1, 3]
    scales, differences = np.abs(factors), sparse.diags_array(graph.spans**-0.5) @ graph.across(-1)
    rises = (differences @ y) * (graph.across(1) @ scales) / 2
    anchor = sparse.csr_array(([1.0], ([0], [0])), (len(y), len(y)))
    heights = spsolve(differences.T @ differences + anchor, differences.T @ rises)
    new_y = graph.shares @ (heights - scales * y) + (graph.shares @ scales) * T[:, 1, 3]
    centres = from_map(graph.placing(on_map(T[:, :3, 3])) @ np.r_[places, factors], new_y)
    own = graph.shares @ factors
    turns = Rotation.from_rotvec(np.angle(own)[:, None] * [0, 1, 0]).as_matrix()
    points = np.zeros_like(segment.points)
    for rows in _observers(segment):  # a point keeps its place relative to the first and the last camera that saw it
        arms = segment.points - T[rows, :3, 3]
        points += (centres[rows] + from_map(own[rows] * on_map(arms), np.abs(own[rows]) * arms[:, 1])) / 2
    return replace(segment, T_world_camera=pose_from(turns @ T[:, :3, :3], centres), points=points)


def _observers(segment: Segment) -> np.ndarray:
    """The rows of the first and the last frame that see each point, (2, p)."""
    seen, ends = segment.observations, np.zeros((2, len(segment.points)), int)
    ends[0, seen.track[::-1]], ends[1, seen.track] = seen.frame[::-1], seen.frame
    return np.searchsorted(segment.frames, ends)


def _connected(edges: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Whatever no edge reaches is tied to its nearest neighbour."""
    groups = connected_parts(len(centres), edges)
    if not groups.any():
        return edges
    distances = np.where(groups[:, None] == groups, 1e-6, distance_matrix(centres, centres) + 1e-3)
    tree = np.column_stack(minimum_spanning_tree(distances).nonzero())
    return np.vstack([edges, tree[groups[tree[:, 0]] != groups[tree[:, 1]]]])
