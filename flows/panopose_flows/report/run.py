"""What `panopose run` publishes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from panopose.config import Config
from panopose.evaluation.results import CONSTANT_MOTION, FITTED, TRAINED, UNTRAINED, Evaluation, SetResult
from panopose_flows.report.page import REPORT, publish, render_page
from panopose_flows.report.pictures import (
    SYSTEM_COLOURS,
    depth_panels,
    gap_curves,
    loss_curves,
    road_panels,
    warp_panels,
)
from panopose_flows.report.tables import filled_tables
from panopose_storage.files import Location

# JOINED: Trajectories seen from above, as the coordinates of an SVG drawing.


WIDTH, HEIGHT, MARGIN = 960, 400, 44
MAX_POINTS = 2000


@dataclass(frozen=True)
class Line:
    name: str
    path: str
    """An SVG path, broken where frames have no pose."""
    start: tuple[float, float]


@dataclass(frozen=True)
class TopView:
    lines: list[Line]
    bar_length: float
    """In the trajectory's unit."""
    bar_pixels: float
    width: int = WIDTH
    height: int = HEIGHT


def top_view(trajectories: dict[str, np.ndarray]) -> TopView | None:
    """Draw named `T_world_camera` at one scale. The first decides which way is down. None if nothing has a pose."""
    posed = {name: T for name, T in trajectories.items() if np.isfinite(T).all(axis=(1, 2)).any()}
    if not posed:
        return None
    plane = _ground_plane(next(iter(posed.values())))
    flat = {name: T[:, :3, 3] @ plane.T for name, T in posed.items()}
    points = np.concatenate(list(flat.values()))
    points = points[np.isfinite(points).all(axis=1)]
    size = np.array([WIDTH, HEIGHT])
    per_pixel = float((np.ptp(points, axis=0) / (size - 2 * MARGIN)).max()) or 1 / WIDTH
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    bar = _round_down(per_pixel * WIDTH / 5)
    lines = [_line(name, (xy - middle) / per_pixel + size / 2) for name, xy in flat.items()]
    return TopView(lines, bar, bar / per_pixel)


def _ground_plane(T_world_camera: np.ndarray) -> np.ndarray:
    """The page's right and down in the world, (2, 3). Worlds differ in their axes, but cameras are held upright."""
    T = T_world_camera[np.isfinite(T_world_camera).all(axis=(1, 2))]
    down = T[:, :3, 1].mean(axis=0)
    level = np.linalg.svd(down[None])[2][1:]
    flat = (T[:, :3, 3] - T[:, :3, 3].mean(axis=0)) @ level.T
    longest = np.linalg.eigh(flat.T @ flat)[1][:, -1]
    right = (longest if (flat[-1] - flat[0]) @ longest >= 0 else -longest) @ level
    return np.stack([right, np.cross(down / (np.linalg.norm(down) or 1), right)])


def _round_down(length: float) -> float:
    decade = 10.0 ** np.floor(np.log10(length))
    return float(max((step * decade for step in (2, 5) if step * decade <= length), default=decade))


def _line(name: str, pixels: np.ndarray) -> Line:
    posed = np.flatnonzero(np.isfinite(pixels).all(axis=1))
    stride = -(-len(posed) // MAX_POINTS)
    runs = [pixels[[*run[::stride], run[-1]]] for run in np.split(posed, np.flatnonzero(np.diff(posed) > 1) + 1)]
    path = " ".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in run) for run in runs)
    return Line(name, path, (round(float(pixels[posed[0], 0]), 1), round(float(pixels[posed[0], 1]), 1)))


# JOINED: Gather what the report of a run shows.


def run_page(config: Config, evaluation: Evaluation, history: list[dict[str, Any]]) -> bytes:
    return render_page(
        "run.html",
        evaluation.verdict,
        alarm=evaluation.collapsed,
        config=config,
        evaluation=evaluation,
        has_guess=any(CONSTANT_MOTION in test_set.systems for test_set in evaluation.test_sets),
        tables=filled_tables(evaluation.test_sets),
        examples=[example for test_set in evaluation.test_sets if (example := _example(test_set))],
        curves=loss_curves(history),
        settings=list(_settings(config.model_dump(mode="json"))),
    )


def _example(test_set: SetResult) -> dict[str, Any] | None:
    trained, untrained = test_set.systems[TRAINED], test_set.systems[UNTRAINED]
    if trained.picture is None:
        return None
    if test_set.road_pictures:
        return _drive_example(test_set)
    paths = {TRAINED: trained.path}
    if test_set.true_path is not None:  # without truth, the networks' paths have no scale in common
        paths = {"truth": test_set.true_path, UNTRAINED: untrained.path, **paths}
    return {
        "test_set": test_set.name,
        "frame": trained.picture.name,
        "depth": depth_panels(trained.picture, untrained.picture),
        "warp": warp_panels(trained.picture),
        "view": top_view({name: path for name, path in paths.items() if path is not None}),
        "aligned": test_set.true_path is not None,
    }


def _drive_example(test_set: SetResult) -> dict[str, Any]:
    drawn = [name for name in (TRAINED, "hem-train-test", FITTED) if name in test_set.systems]
    paths = {"truth": test_set.true_path} | {name: test_set.systems[name].path for name in drawn}
    errors = {name: one.driving for name, one in test_set.systems.items() if one.driving and name in SYSTEM_COLOURS}
    return {
        "test_set": test_set.name,
        "road": [(picture, road_panels(picture)) for picture in test_set.road_pictures],
        "gaps": gap_curves(errors) if errors else None,
        "view": top_view({name: path for name, path in paths.items() if path is not None}),
    }


def _settings(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Named as `--set` takes them."""
    for key, value in values.items():
        yield from _settings(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


# JOINED: What `panopose run` publishes.


if TYPE_CHECKING:
    from panopose.config import Config
    from panopose.evaluation.results import Evaluation


def publish_run_report(out: Location, config: Config, evaluation: Evaluation, history: list[dict[str, Any]]) -> None:
    """Write `metrics.json`, `metrics.parquet` and, last, `report.html`."""
    # Matplotlib and pyarrow take a second to import, and `track` shares this package.
    from panopose_flows.report.metrics_files import metrics_json, metrics_parquet

    files = {
        "metrics.json": metrics_json(config, evaluation),
        "metrics.parquet": metrics_parquet(config, evaluation),
        REPORT: run_page(config, evaluation, history),
    }
    publish(out, files)
