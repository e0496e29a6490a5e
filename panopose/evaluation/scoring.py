"""From what the systems measured on each stretch to the rows of a test set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from typing import Any

import numpy as np

from panopose.evaluation.footage import WIDE_GAP, HeldOutSet, steps_of
from panopose.evaluation.results import Checks, Consistency, Picture, RangePicture, RoadPicture, SetResult, SystemResult
from panopose.geometry.pose import chain, pose_from, rotation_angle
from panopose.metrics.alignment import align
from panopose.metrics.depth import DepthErrors, depth_metrics
from panopose.metrics.driving import Drive, driving_metrics
from panopose.metrics.kitti_depth import FrameErrors, kitti_metrics
from panopose.metrics.poses import absolute_pose_metrics, relative_pose_metrics, summarise, wide_pair_metrics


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
    """What one system makes of one stretch, or of a part of it."""

    steps: np.ndarray | None = None
    """`T_first_second` of consecutive frames, all NaN for a pair that failed."""
    wide: list[np.ndarray] = field(default_factory=list)
    """The same for each wide pair."""
    path: np.ndarray | None = None
    """`T_world_camera`, if it is more than the chain of the steps."""
    pairs: dict[tuple[int, int], np.ndarray] | None = None
    """On a drive, `T_first_second` of each pair that has an estimate of its own."""
    needs_scale: bool = False
    """On a drive, it knows no metres, and gets the one scale that fits the test set best."""
    ranges: list[tuple[str, DepthErrors | None]] = field(default_factory=list)
    """Errors of frames, each with the field of `SystemResult` that it counts towards."""
    cover: list[float] = field(default_factory=list)
    depths: list[FrameErrors | None] = field(default_factory=list)
    """On a drive, of each frame with true z. The next two are of those that stereo is scored on."""
    covered_depths: list[FrameErrors | None] = field(default_factory=list)
    depth_cover: list[float] = field(default_factory=list)
    benchmark_frames: int = 0
    failed: int = 0
    appearances: list[Appearance | None] = field(default_factory=list)
    """A network's, for each pair. None for a failed one, and where the masks leave nothing to compare."""
    loops: list[np.ndarray] = field(default_factory=list)
    """Poses (legs, 4, 4) whose product should be the identity."""
    picture: Picture | None = None
    road_pictures: list[RoadPicture] = field(default_factory=list)
    range_pictures: list[RangePicture] = field(default_factory=list)

    def then(self, later: "Measured") -> "Measured":
        """With the next part of its stretch."""
        own = {one.name: getattr(self, one.name) for one in fields(self)}
        lists = {name: value + getattr(later, name) for name, value in own.items() if isinstance(value, list)}
        steps = [one for one in (self.steps, later.steps) if one is not None]
        sums = {name: own[name] + getattr(later, name) for name in ("failed", "benchmark_frames")}
        return replace(self, **lists, **sums, steps=np.concatenate(steps) if steps else None)


@dataclass(frozen=True)
class SurePoses:
    """The tracker's poses of a stretch, which stand in for true ones."""

    T_world_camera: np.ndarray
    part: np.ndarray
    """Frames of one part share a world and a unit. 0 where the tracker is not sure."""
    metres: np.ndarray
    """On a drive, the length of each frame's unit. 0 if it is not known."""

    def pairs(self, gap: int) -> np.ndarray:
        """The part of each pair so many frames apart, or 0."""
        return self.part[gap:] * (self.part[gap:] == self.part[:-gap])


def score_set(
    footage: HeldOutSet, measured: Mapping[str, Sequence[Measured]], sure: Sequence[SurePoses] = ()
) -> SetResult:
    """`measured` has each system's stretches in order, and so has `sure`. A system with nothing to show gets no row."""
    rows = [
        replace(_score_system(system, footage, parts), **_against_tracker(sure, parts), **_against_true_z(parts))
        for system, parts in measured.items()
    ]
    every = [part for parts in measured.values() for part in parts]
    return SetResult(
        name=footage.name,
        fingerprint=footage.fingerprint,
        frames=footage.frames,
        true_path=footage.stretches[0].T_world_camera,
        systems={row.system: row for row in rows if footage.is_listed or _shows_something(row)},
        is_drive=not footage.camera.wraps,
        is_listed=footage.is_listed,
        road_pictures=[picture for part in every for picture in part.road_pictures],
        range_pictures=[picture for part in every for picture in part.range_pictures],
    )


def scaled_to(lengths: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """`steps`, with the one scale that fits their lengths best to those."""
    own = np.nan_to_num(np.linalg.norm(steps[:, :3, 3], axis=1))
    return pose_from(steps[:, :3, :3], steps[:, :3, 3] * (own @ lengths / (own @ own) if own.any() else 1))


def _shows_something(row: SystemResult) -> bool:
    return any([row.pose, row.depth, row.checks, row.cover, row.vs_tracker, row.kitti, row.kitti_cover])


def _against_true_z(parts: Sequence[Measured]) -> dict[str, Any]:
    depths = [one for part in parts for one in part.depths]
    covered = [one for part in parts for one in part.covered_depths]
    cover = [one for part in parts for one in part.depth_cover]
    return {
        "kitti": kitti_metrics(depths) if depths else None,
        "kitti_covered": kitti_metrics(covered) if covered else None,
        "kitti_cover": summarise(cover) if cover else None,
        "benchmark_frames": sum(part.benchmark_frames for part in parts) if depths else 0,
    }


def _against_tracker(sure: Sequence[SurePoses], parts: Sequence[Measured]) -> dict[str, Any]:
    """Each of the tracker's parts has a unit of its own, so a system gets a scale for each, but for its metres."""
    near, wide = list[tuple[np.ndarray, np.ndarray]](), list[tuple[np.ndarray, np.ndarray]]()
    misses = list[float]()
    for poses, own in zip(sure, parts, strict=False):
        steps, pairs = steps_of(poses.T_world_camera), poses.pairs(1)
        for rows in (pairs == part for part in np.unique(pairs[pairs > 0])):
            if own.steps is not None:
                near.append((steps[rows], scaled_to(np.linalg.norm(steps[rows, :3, 3], axis=1), own.steps[rows])))
        if own.steps is not None and not own.needs_scale:
            apart = np.linalg.norm(own.steps[:, :3, 3] - poses.metres[1:, None] * steps[:, :3, 3], axis=1)
            misses += apart[(pairs > 0) & (poses.metres[1:] > 0) & np.isfinite(apart)].tolist()
        if own.wide and (rows := poses.pairs(WIDE_GAP) > 0).any():
            wide.append((steps_of(poses.T_world_camera, WIDE_GAP)[rows], np.stack(own.wide)[rows]))
    return {
        "vs_tracker": relative_pose_metrics(*map(np.concatenate, zip(*near, strict=True))) if near else None,
        "vs_tracker_wide": wide_pair_metrics(*map(np.concatenate, zip(*wide, strict=True))) if wide else None,
        "vs_tracker_translation": summarise(misses) if misses else None,
    }


def _score_system(system: str, footage: HeldOutSet, parts: Sequence[Measured]) -> SystemResult:
    frames, cover = [one for part in parts for one in part.ranges], [one for part in parts for one in part.cover]
    ranges: dict[str, Any] = {kind: depth_metrics([one for k, one in frames if k == kind]) for kind in dict(frames)}
    result = SystemResult(
        system,
        cover=summarise(cover) if cover else None,
        checks=_checks(parts) if parts[0].appearances else None,
        picture=parts[0].picture,
        **ranges,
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
    if wide := [T for part in parts for T in part.wide]:
        true_wide = np.concatenate([steps_of(true, WIDE_GAP) for true in truths])
        result = replace(result, wide=wide_pair_metrics(true_wide, np.stack(wide)))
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
