"""The depth of networks and of stereo on a drive, against true z at the truth's own size."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import cv2
import numpy as np

from panopose.evaluation import geometry
from panopose.evaluation.footage import TRACKED_FRAMES, Stretch
from panopose.evaluation.results import CONSTANT_MOTION, STEREO
from panopose.evaluation.scoring import Measured
from panopose.geometry.camera import Camera, pixel_rays
from panopose.inference.model import Model
from panopose.metrics.kitti_depth import frame_errors, scored_pixels


def measure_depth(
    models: Mapping[str, Model],
    systems: Collection[str],
    stretch: Stretch,
    frames: tuple[int, ...],
    height: float | None,
) -> dict[str, Measured]:
    """Of some of the stretch's `depth_frames`. No mask applies, as in the papers."""
    sequence, rows = stretch.sequence, {name: Measured() for name in models}
    beside = [index for index in frames if index in stretch.stereo_frames and STEREO in systems]
    stereo, stereo_is_metric = _stereo(stretch, beside, height) if beside else ({}, False)
    for index in frames:
        whole, image = sequence.true_depth(index), sequence.image(index, sequence.camera)
        pixels, camera = scored_pixels(whole), sequence.camera.resized(*whole.shape[::-1])
        true, along = whole[pixels], camera.unproject(np.argwhere(pixels)[:, ::-1] + 0.5)[:, 2]
        found = {
            name: _scaled(_enlarged(model.depth(image, sequence.camera), camera)[pixels] * along, model, height)
            for name, model in models.items()
            if model.config.model.depth_net_name()
        }
        if CONSTANT_MOTION in systems:
            found[CONSTANT_MOTION] = np.ones_like(true), False
        for name, (z, is_metric) in found.items():
            rows.setdefault(name, Measured()).depths.append(frame_errors(true, z, is_metric))
        if index in stereo:
            found[STEREO] = geometry.nearest(stereo[index], camera)[pixels] * along, stereo_is_metric
            covered = found[STEREO][0] > 0
            rows.setdefault(STEREO, Measured()).depth_cover.append(float(covered.mean()))
            for name, (z, is_metric) in found.items() if covered.any() else ():
                rows[name].covered_depths.append(frame_errors(true[covered], z[covered], is_metric))
    for row in rows.values():
        row.benchmark_frames = len(frames) * sequence.has_benchmark_depth
    return rows


def shown_truth(stretch: Stretch, index: int, camera: Camera) -> np.ndarray:
    """True range for a picture, with a scan's points grown until they can be seen."""
    z = stretch.sequence.true_depth(index)
    grown = np.where(z > 0, z, cv2.dilate(z, np.ones((5, 5), np.uint8)))
    return geometry.nearest(grown, camera) / pixel_rays(camera)[..., 2]


def _scaled(z: np.ndarray, model: Model, height: float | None) -> tuple[np.ndarray, bool]:
    """For a camera of that height, and whether that makes it metres."""
    own = model.method.camera_height
    return (z * height / own, True) if own and height else (z, False)


def _stereo(stretch: Stretch, frames: list[int], height: float | None) -> tuple[dict[int, np.ndarray], bool]:
    """Range from a track of these frames and those around them, and whether it is in metres."""
    first, stop = frames[0] - 2 * TRACKED_FRAMES, frames[-1] + 2 * TRACKED_FRAMES + 1
    around = replace(stretch, frames=range(max(first, stretch.unbroken.start), min(stop, stretch.unbroken.stop)))
    tracked = geometry.track_drive(around, height).plain
    ranges = geometry.stereo_ranges(around, tracked, frames)
    return {index: one.range for index, one in ranges.items()}, tracked.is_metric


def _enlarged(range_: np.ndarray, camera: Camera) -> np.ndarray:
    """Its inverse is interpolated, which keeps a road flat."""
    with np.errstate(divide="ignore"):
        return 1 / cv2.resize(1 / range_, (camera.width, camera.height), interpolation=cv2.INTER_LINEAR)
