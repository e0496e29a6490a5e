"""The reports' pictures: plots and image panels as data URLs, and paths from above as SVG."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter
from PIL import Image

from panopose.evaluation.results import (
    BASE,
    FITTED,
    START,
    STEREO,
    TRAINED,
    UNTRAINED,
    Picture,
    RangePicture,
    RoadPicture,
)
from panopose.metrics.driving import DrivingMetrics
from panopose_flows.report.ranges import ColourScale, is_known

BLUE, GREY, RED = "#2563eb", "#98a2b3", "#c0262d"
WORST_ERROR = 0.5
"""The photometric error that is drawn brightest, the same in every picture."""
SYSTEM_COLOURS = {
    **{"pre-trained": "#93b4f5", "trained": BLUE, "hem-test": "#c4a7f7", "hem-train-test": "#7c3aed"},
    **{"fitted": "#059669", "untrained": "#d97706", "constant-motion": GREY},
}
_TRUTH = "truth"
_RANGE_TITLES = {
    _TRUTH: "Truth",
    TRAINED: "Trained, from this image alone",
    START: "The starting model, from this image alone",
    BASE: "The base model, from this image alone",
    UNTRAINED: "Untrained, from this image alone",
    STEREO: "Stereo, from the footage and no model",
    FITTED: "Fitted: stereo, completed by the trained network",
}
_PLOT_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "grid.color": "#eaecf0",
    "legend.frameon": False,
}
WIDTH, HEIGHT, MARGIN, MAX_POINTS = 960, 400, 44, 2000
"""Of the view from above."""


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.rc_context(_PLOT_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script; a table has it whole
        yield


def png(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", metadata={"Software": None})
    return _data_url("png", file)


def spans_decades(values: pd.Series) -> bool:
    """Whether they need a logarithmic axis."""
    return bool(values.max() > 30 * values.min() > 0)


@plot_style()
def loss_curves(history: list[dict[str, Any]]) -> str | None:
    """A column for each stage: the total loss above, its terms below."""
    if not history:
        return None
    stages = pd.DataFrame(history).set_index("done").groupby("stage", sort=False)
    figure = Figure(figsize=(10, 6), dpi=150, layout="constrained")
    columns = figure.subplots(2, len(stages), squeeze=False, sharex="col").T
    for (stage, rows), (total, terms) in zip(stages, columns, strict=True):
        _draw_curve(total, rows.get("train/loss"), label="training", color=BLUE)
        _draw_curve(total, rows.get("validation/loss"), label="validation", color="#d97706", marker="o", markersize=4)
        for key, values in rows.filter(regex="^train/(?!loss$)").items():
            _draw_curve(terms, values, label=key.removeprefix("train/"))
        total.set(title=stage, ylabel="total loss")
        terms.set(xlabel="step", ylabel="terms in training")
        terms.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True))
        if total.lines:
            total.legend()
        if terms.lines:
            terms.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=2)
    return png(figure)


def _draw_curve(axes: Axes, values: pd.Series | None, **style: Any) -> None:
    if values is not None and values.count():
        axes.plot(values.dropna(), **{"linewidth": 1.3, "marker": "." if values.count() == 1 else "", **style})


@plot_style()
def gap_curves(systems: dict[str, DrivingMetrics]) -> str:
    """Median errors of pairs against the number of frames between them."""
    figure = Figure(figsize=(10, 3.4), dpi=150, layout="constrained")
    turns, shifts = figure.subplots(1, 2)
    for system, metrics in systems.items():
        gaps = {gap: one for gap, one in metrics.by_gap.items() if one.rotation_deg.count}
        style: dict[str, Any] = {"marker": ".", "label": system, "color": SYSTEM_COLOURS[system]}
        turns.plot(list(gaps), [one.rotation_deg.median for one in gaps.values()], **style)
        shifts.plot(list(gaps), [one.translation_m.median for one in gaps.values()], **style)
    turns.set(xlabel="gap, frames", ylabel="rotation error, °", yscale="log")
    shifts.set(xlabel="gap, frames", ylabel="translation error, m", yscale="log")
    for axes in (turns, shifts):
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    figure.legend(handles=turns.lines, loc="outside right center")
    return png(figure)


def road_panels(picture: RoadPicture) -> dict[str, str]:
    return {title: _jpeg(image) for title, image in picture.images.items()}


@dataclass(frozen=True)
class RangePanels:
    frames: list[tuple[str, dict[str, str]]]
    """Each one's name, and its images by their titles."""
    scale: ColourScale
    unit: str


def range_panels(pictures: list[RangePicture]) -> RangePanels | None:
    """In metres if every frame has truth, and else as multiples of each frame's median."""
    if not pictures:
        return None
    in_metres = all(one.true_range is not None for one in pictures)
    frames = [_aligned(one, in_metres) for one in pictures]
    scale = ColourScale.of(ranges[_anchor(ranges)] for ranges in frames) or ColourScale(0.5, 2)
    panels = [
        (one.name, {"Frame": _jpeg(one.image)} | {_RANGE_TITLES[key]: _jpeg(scale.coloured(own[key])) for key in own})
        for one, own in zip(pictures, frames, strict=True)
    ]
    return RangePanels(panels, scale, "m" if in_metres else "× the median")


def _aligned(picture: RangePicture, in_metres: bool) -> dict[str, np.ndarray]:
    """Each range with the median of the most trusted one, on the pixels that both have, as the metrics scale it."""
    given = picture.ranges | ({} if picture.true_range is None else {_TRUTH: picture.true_range})
    ranges = {
        key: np.where(picture.mask & is_known(given[key]), given[key], 0) for key in _RANGE_TITLES if key in given
    }
    anchor = ranges[_anchor(ranges)]
    anchor = anchor if in_metres or not anchor.any() else anchor / np.median(anchor[anchor > 0])
    for key, range_ in ranges.items():
        if (both := (range_ > 0) & (anchor > 0)).any():
            ranges[key] = range_ * (np.median(anchor[both]) / np.median(range_[both]))
    return ranges


def _anchor(ranges: dict[str, np.ndarray]) -> str:
    return next((key for key in (_TRUTH, STEREO) if key in ranges and ranges[key].any()), TRAINED)


def warp_panels(picture: Picture) -> dict[str, str]:
    hidden = np.where(picture.mask, 0, np.nan)
    return {
        "Frame": _jpeg(picture.first),
        "Rebuilt from the next frame": _jpeg(picture.rebuilt),
        "Error with no warp": _coloured(picture.error_no_warp / WORST_ERROR + hidden, "inferno"),
        "Error of the rebuilt frame": _coloured(picture.error / WORST_ERROR + hidden, "inferno"),
    }


def _coloured(values: np.ndarray, colours: str) -> str:
    """Values from 0 to 1; NaN is grey."""
    return _jpeg(matplotlib.colormaps[colours].with_extremes(bad=GREY)(values, bytes=True)[..., :3])


def _jpeg(image: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=90, subsampling=0)
    return _data_url("jpeg", file)


def _data_url(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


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
