"""Draw the README's picture: a rendered walk, and what `panopose track` makes of its frames alone.

python picture/draw.py WORK docs/picture.jpg
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from scipy.spatial.transform import Rotation

from panopose.stereo.fusion import Cloud
from panopose_flows.report.drawing import Drawing
from panopose_flows.report.ranges import UNKNOWN, ColourScale
from panopose_flows.track import track
from panopose_storage.rendered import write_demo_footage

WIDTH, HEIGHT, MARGIN, CAPTION = 1600, 740, 22, 42
PANEL = (HEIGHT - 2 * CAPTION - 2 * MARGIN) // 2
"""The height of a panorama. All these are pixels."""
SUPERSAMPLING, QUALITY = 2, 86
FRAME = 3
AZIMUTH, ELEVATION = -12, 52
POSTS = 4
"""Every so many frames, a line to the floor shows that the path runs at eye level."""
PATH, CAMERA = "#22d3ee", "#fb923c"


def draw(work: Path, file: Path) -> None:
    rendered, frames, out = write_demo_footage(work, "standard"), work / "walk", work / "tracked"
    frames.mkdir(exist_ok=True)
    for frame in rendered.glob("frames/*"):  # away from the true poses and range, so that nothing can read those
        if not (frames / frame.name).exists():
            (frames / frame.name).hardlink_to(frame)
    tracked = track(frames, str(out), exports=["depth", "ply"])

    image = cv2.imread(str(frames / f"{FRAME:06d}.jpg"), cv2.IMREAD_COLOR_RGB)
    range_ = np.load(out / "depth" / f"{FRAME:06d}.npy")
    figure = Figure((WIDTH / 72, HEIGHT / 72), 72 * SUPERSAMPLING, facecolor=UNKNOWN)
    _panel(figure, MARGIN, 0, 2 * PANEL, PANEL, "In: 360° footage").imshow(image)
    depth = _panel(figure, MARGIN, CAPTION + PANEL + MARGIN // 2, 2 * PANEL, PANEL, "Out: depth for every frame")
    depth.imshow(ColourScale.of([range_]).coloured(range_))
    left = 2 * PANEL + 2 * MARGIN
    model = _panel(figure, left, 0, WIDTH - left, HEIGHT - CAPTION - MARGIN, "Out: the camera's path and a point cloud")
    _draw_model(model, Drawing(tracked, _read_ply(out / "ply" / "points.ply")))

    figure.savefig(large := work / "picture.png")
    picture = cv2.resize(cv2.imread(str(large)), (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    cv2.imwrite(str(file), picture, [cv2.IMWRITE_JPEG_QUALITY, QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1])


def _panel(figure: Figure, left: int, top: int, width: int, height: int, caption: str) -> Axes:
    top += MARGIN // 2 + CAPTION
    axes = figure.add_axes((left / WIDTH, 1 - (top + height) / HEIGHT, width / WIDTH, height / HEIGHT))
    figure.text(left / WIDTH, 1 - (top - 12) / HEIGHT, caption, color="#f1f5f9", size=24, weight="bold")
    axes.set_axis_off()
    return axes


def _draw_model(axes: Axes, drawing: Drawing) -> None:
    """As the report's view does: a disc for each point, but for the ceiling and the walls that are seen from behind."""
    view, points = Rotation.from_euler("zx", [AZIMUTH, ELEVATION - 90], degrees=True), drawing.points
    positions = view.apply(points.positions)
    is_shown = (view.apply(points.normals)[:, 2] > 0) & (points.positions[:, 2] <= drawing.cut)
    is_shown &= (np.abs(points.positions) <= 1.05 * drawing.extent).all(axis=1)
    rows = np.flatnonzero(is_shown)[np.argsort(positions[is_shown, 2])]
    low, high = np.percentile(positions[rows, :2], [0.3, 99.7], axis=0)
    size = axes.bbox.size / SUPERSAMPLING
    scale = min(size / (high - low))
    corners = (low + high) / 2 + np.outer([-0.5, 0.5], size / scale)
    axes.set(xlim=corners[:, 0], ylim=corners[:, 1])
    axes.scatter(*positions[rows, :2].T, (2 * scale * points.radii[rows]) ** 2, points.colours[rows] / 255, lw=0)
    path = view.apply(drawing.centres)[:, :2]
    floor = np.percentile(points.positions[points.normals[:, 2] > 0.9, 2], 25)
    feet = view.apply(drawing.centres * [1, 1, 0] + [0, 0, floor])[:, :2]
    axes.plot(*np.stack([path, feet])[:, FRAME % POSTS :: POSTS].transpose(2, 0, 1), color=PATH, lw=1.2, alpha=0.55)
    outline = [withStroke(linewidth=7, foreground=UNKNOWN)]
    axes.plot(*path.T, color=PATH, lw=3.5, solid_capstyle="round", path_effects=outline)
    axes.plot(*path[FRAME], "o", color=CAMERA, markersize=15, markeredgecolor=UNKNOWN, markeredgewidth=2)


def _read_ply(file: Path) -> Cloud:
    vertices = np.frombuffer(file.read_bytes().partition(b"end_header\n")[2], "3<f4, 3<f4, 3u1")
    return Cloud(*(np.ascontiguousarray(vertices[name]) for name in vertices.dtype.names))


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
