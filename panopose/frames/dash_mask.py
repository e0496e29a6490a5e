"""What a dash camera shows that is not the scene: black borders, burnt-in stamps and the bonnet."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy import ndimage

from panopose.geometry.camera import Camera, pixel_rays

_MIN_VIEWS = 10
"""In fewer, shadows across the road line up by chance."""
_MARGIN = 3
"""Pixels that are masked around what is found."""

_BLACK, _BLACK_SPREAD = 24, 2.5
"""In grey levels: the most that a border has, and by which it varies."""

_STAMP_ROWS = 0.25
"""Stamps lie within this share of the height from the top or the bottom."""
_MAX_LINE = 24
"""A line of text is at most so many pixels high."""
_MIN_STROKE, _MIN_INK = 2.5, 6
"""Slopes across the mean of all views, in grey levels per pixel: of a stroke, and on average in a line."""
_MIN_STROKES = 8
_FIXED, _PASSING = 0.5, 0.25
"""Agreement above the first is that of a fixed letter, and below the second that of the scene. Digits lie between."""

_MIN_DOWN_DEG = 4
"""A bonnet's edge lies at least this far below the camera's axis. The horizon keeps its place as well."""
_MIDDLE = 0.3
"""The share of the width in which it must show."""
_LASTING, _MIN_LEAD = 0.75, 0.4
"""The share of views that have an edge there, and by how much that exceeds the share on the road just above."""
_SLOPE_COST = 0.2
_MIN_STEP = 2
"""In grey levels per pixel."""
_BAND = 12
"""Rows above the edge that must show a passing road."""


def dash_mask(
    greys: list[np.ndarray],
    blues: list[np.ndarray],
    agreement_of: Callable[[list[np.ndarray]], np.ndarray],
    camera: Camera,
) -> np.ndarray:
    """True on those, from different views. Yellow text on a white sky shows only in their blue channel."""
    if len(greys) < _MIN_VIEWS:
        return np.zeros(greys[0].shape, bool)
    views, agreement = np.stack(greys), agreement_of(greys)
    border = _border(views)
    stamps = _stamps(views, agreement * ~border) | _stamps(np.stack(blues), agreement_of(blues) * ~border)
    return border | stamps | _bonnet(views, agreement, border, camera)


def _border(views: np.ndarray) -> np.ndarray:
    """Black in every view, from a corner up to a picture. A night sky or a shadow fades into its rim."""
    black = (views.max(axis=0) < _BLACK) & (views.std(axis=0) < _BLACK_SPREAD)
    labels, lit = ndimage.label(black)[0], np.median(views, axis=0) > _BLACK
    found = np.zeros_like(black)
    for label in np.setdiff1d(labels[np.ix_([0, -1], [0, -1])], 0):
        grown = _grown(region := labels == label, _MARGIN)
        rim = _grown(grown, 1) & ~grown
        if region.sum() >= min(black.shape) and rim.any() and lit[rim].mean() > 0.75:
            found |= grown
    return _closed(found, 2 * _MAX_LINE)  # over letters on a black bar


def _stamps(views: np.ndarray, agreement: np.ndarray) -> np.ndarray:
    """Lines with many upright strokes that keep their place. Each goes on for as long as its digits half agree."""
    rows = (np.arange(len(agreement)) + 0.5) / len(agreement)
    outer, slope = np.minimum(rows, 1 - rows) < _STAMP_ROWS, cv2.Sobel(views.mean(axis=0), -1, 1, 0, scale=1 / 8)
    strokes = np.sign(slope) * ((abs(slope) > _MIN_STROKE) & (agreement > _FIXED))
    digits, found = (abs(slope) > _MIN_STROKE / 2) & (agreement > _PASSING), np.zeros(agreement.shape, bool)
    for down, across in ndimage.find_objects(ndimage.label(_closed(strokes != 0, 11))[0]):
        height, changes = down.stop - down.start, np.count_nonzero(np.diff(strokes[down, across]), axis=1).max()
        is_line = outer[down].all() and 3 <= height <= _MAX_LINE
        if is_line and changes >= 2 * _MIN_STROKES and abs(slope[down, across]).mean() > _MIN_INK:
            written = digits[down].mean(axis=0, keepdims=True) > 0.25
            written[:, across] = True
            lines = ndimage.label(_closed(written, 3 * height))[0]
            found[down] |= _grown(lines == lines[0, across.start], height)
    return _grown(found, _MARGIN)


def _bonnet(views: np.ndarray, agreement: np.ndarray, border: np.ndarray, camera: Camera) -> np.ndarray:
    """What lies under an edge that keeps its place, from side to side or in an arch, if the road passes above it.

    Lane markings and kerbs keep their place too, but are steep in the middle. Over a lorry's lower edge nothing passes.
    """
    lasting, spread = _lasting_edges(views), views.std(axis=0)
    lead = lasting - ndimage.shift(cv2.blur(lasting, (5, 5)), (5, 0), order=0, mode="nearest")
    rows, columns = np.indices(border.shape)
    middle = np.abs(columns - camera.width / 2) < _MIDDLE * camera.width / 2
    low, found = pixel_rays(camera)[..., 1] > np.sin(np.radians(_MIN_DOWN_DEG)), np.zeros_like(border)
    while True:  # a bar of text may lie under the bonnet's edge
        hidden = border | found
        depth = rows - _best_line(np.where(hidden, 0, lead * low - _MIN_LEAD / 2))
        edge, road = (depth == 0) & ~hidden, (depth < -2 * _MARGIN) & (depth > -2 * _MARGIN - _BAND) & middle
        if (edge & middle & low).sum() < _MIDDLE * camera.width / 2 or not road.any():
            return found
        is_lasting = all(lead[at].mean() > _MIN_LEAD and lasting[at].mean() > _LASTING for at in (edge, edge & middle))
        if not (is_lasting and np.median(spread[road]) > 2 * _MIN_STEP and np.median(agreement[road]) < _PASSING):
            return found
        found |= _grown(depth >= 0, _MARGIN)


def _lasting_edges(views: np.ndarray) -> np.ndarray:
    """The share of views with a level edge. The road may be darker than the bonnet in one and lighter in the next."""
    count = np.zeros_like(views[0])
    for grey in views:
        across, down = (np.abs(cv2.Sobel(grey, -1, dx, 1 - dx, scale=1 / 8)) for dx in (1, 0))
        count += down > np.maximum(_MIN_STEP, 1.5 * across)
    return count / len(views)


def _best_line(gains: np.ndarray) -> np.ndarray:
    """A row for each column, at most one from the last, with the greatest sum. Once below the image, it stays there."""
    sums = np.pad(gains, ((0, 1), (0, 0))).T.copy()
    for column in range(1, len(sums)):
        before = sums[column - 1]
        sums[column] += np.maximum(before, ndimage.maximum_filter1d(before, 3) - _SLOPE_COST)
    line, rows = [sums[-1].argmax()], np.arange(sums.shape[1])
    for before in sums[-2::-1]:
        step = abs(rows - line[-1])
        line.append(np.where(step <= 1, before - _SLOPE_COST * step, -np.inf).argmax())
    runs = ndimage.label(np.array(line[::-1]) < len(gains))[0]
    return np.where(runs == runs[len(runs) // 2], line[::-1], len(gains))


def _closed(pixels: np.ndarray, width: int) -> np.ndarray:
    return cv2.morphologyEx(pixels.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((1, width | 1))) > 0


def _grown(pixels: np.ndarray, margin: int) -> np.ndarray:
    return cv2.dilate(pixels.astype(np.uint8), np.ones((2 * margin + 1, 2 * margin + 1))) > 0
