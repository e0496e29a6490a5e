"""From what the systems measured on each stretch to the rows of a test set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from panopose.evaluation.footage import HeldOutSet, steps_of
from panopose.evaluation.results import Checks, Consistency, Picture, RoadPicture, SetResult, SystemResult
from panopose.geometry.pose import chain, pose_from, rotation_angle
from panopose.metrics.alignment import align
from panopose.metrics.depth import DepthErrors, depth_metrics
from panopose.metrics.driving import Drive, driving_metrics
from panopose.metrics.poses import absolute_pose_metrics, relative_pose_metrics, summarise


@dataclass(frozen=True)
class Appearance:
    """One pair's share of `Checks`."""

    photometric: float
    photometric_no_warp: float
    log_range_spread: float
    turn: float
    parallax: float


@dataclass
class Measured:
    """What one system makes of one stretch."""

    steps: np.ndarray | None = None
    """`T_first_second` of consecutive frames, all NaN for a pair that failed."""
    path: np.ndarray | None = None
    """`T_world_camera`, if it is more than the chain of the steps."""
    pairs: dict[tuple[int, int], np.ndarray] | None = None
    """On a drive, `T_first_second` of each pair that has an estimate of its own."""
    needs_scale: bool = False
    """On a drive, it knows no metres, and gets the one scale that fits the test set best."""
    depth: list[DepthErrors | None] = field(default_factory=list)
    single_image_depth: list[DepthErrors | None] = field(default_factory=list)
    failed: int = 0
    appearances: list[Appearance | None] = field(default_factory=list)
    """A network's, for each pair. None for a failed one, and where the masks leave nothing to compare."""
    loops: list[np.ndarray] = field(default_factory=list)
    """Poses (legs, 4, 4) whose product should be the identity."""
    picture: Picture | None = None
    road_pictures: list[RoadPicture] = field(default_factory=list)


def score_set(footage: HeldOutSet, measured: Mapping[str, Sequence[Measured]]) -> SetResult:
    """`measured` has each system's stretches in order. A system with nothing to show gets no row."""
    rows = [_score_system(system, footage, parts) for system, parts in measured.items()]
    return SetResult(
        name=footage.name,
        fingerprint=footage.fingerprint,
        frames=sum(stretch.length for stretch in footage.stretches),
        true_path=footage.stretches[0].T_world_camera,
        systems={row.system: row for row in rows if row.pose or row.depth or row.checks},
        road_pictures=[picture for parts in measured.values() for picture in parts[0].road_pictures],
    )


def _score_system(system: str, footage: HeldOutSet, parts: Sequence[Measured]) -> SystemResult:
    depth = [errors for part in parts for errors in part.depth]
    alone = [errors for part in parts for errors in part.single_image_depth]
    result = SystemResult(
        system,
        depth=depth_metrics(depth) if depth else None,
        single_image_depth=depth_metrics(alone) if alone else None,
        checks=_checks(parts) if parts[0].appearances else None,
        picture=parts[0].picture,
    )
    if not (steps := [part.steps for part in parts if part.steps is not None]):
        return result
    paths = [chain(own) if part.path is None else part.path for part, own in zip(parts, steps, strict=True)]
    if (true_steps := footage.true_steps) is None:
        return replace(result, path=paths[0])
    if parts[0].needs_scale:
        scale = relative_pose_metrics(true_steps, np.concatenate(steps)).scale or 1
        paths = [pose_from(T[:, :3, :3], scale * T[:, :3, 3]) for T in paths]
        steps = list(map(steps_of, paths))
    truths = [stretch.T_world_camera for stretch in footage.stretches if stretch.T_world_camera is not None]
    # A similarity lays any two positions exactly on two others, which would read as a perfect score.
    compared = [(true, path) for true, path in zip(truths, paths, strict=True) if np.isfinite(path[:, 0, 0]).sum() > 2]
    result = replace(
        result,
        pose=relative_pose_metrics(true_steps, np.concatenate(steps)),
        trajectory=absolute_pose_metrics(compared, "sim3") if compared else None,
    )
    if not footage.has_metres:
        return replace(result, path=align(truths[0], paths[0], "sim3"))
    drives = [Drive(true, path, part.pairs) for true, path, part in zip(truths, paths, parts, strict=True)]
    return replace(result, driving=driving_metrics(drives), path=drives[0].joined())


def _checks(parts: Sequence[Measured]) -> Checks:
    seen = [one for part in parts for one in part.appearances if one]
    loops = [loop for part in parts for loop in part.loops if np.isfinite(loop).all()]
    return Checks(
        pairs=sum(len(part.appearances) for part in parts),
        failed=sum(part.failed for part in parts),
        photometric=summarise([one.photometric for one in seen]),
        photometric_no_warp=summarise([one.photometric_no_warp for one in seen]),
        forward_backward=_consistency([loop for loop in loops if len(loop) == 2]),
        three_frame=_consistency([loop for loop in loops if len(loop) == 3]),
        log_range_spread=summarise([one.log_range_spread for one in seen]),
        turn=summarise([one.turn for one in seen]),
        parallax=summarise([one.parallax for one in seen]),
    )


def _consistency(loops: list[np.ndarray]) -> Consistency:
    ends = [reduce(np.matmul, loop) for loop in loops]
    legs = [np.linalg.norm(loop[:, :3, 3], axis=1).mean() for loop in loops]
    return Consistency(
        rotation_deg=summarise([np.degrees(rotation_angle(end[:3, :3])) for end in ends]),
        translation=summarise([np.linalg.norm(end[:3, 3]) / (leg or 1) for end, leg in zip(ends, legs, strict=True)]),
    )
