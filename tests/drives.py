"""Rendered drives down a straight street, with the troubles of real ones."""

from dataclasses import replace
from functools import cache

import numpy as np

from panopose.geometry.camera import Pinhole, pixel_rays
from panopose.render import render_frame
from panopose.render.paths import avenue, drive

CAMERA = Pinhole(416, 128, 242, 242, 208, 60)
HEIGHT = 1.65
INTRINSICS = f"{CAMERA.fx},{CAMERA.fy},{CAMERA.cx - 0.5},{CAMERA.cy - 0.5}"
STREET = avenue()


def film(poses, extra=lambda frame, T: ()):
    scenes = (replace(STREET, boxes=(*STREET.boxes, *extra(frame, T))) for frame, T in enumerate(poses))
    return [render_frame(scene, T, CAMERA)[0] for scene, T in zip(scenes, poses, strict=True)]


@cache
def plain_drive():
    poses = drive([0.7] * 15)
    return film(poses), poses


def with_shadow(images):
    """A dark shape on the road that keeps pace with the car, and slides across the lane."""
    x, y, z = np.moveaxis(pixel_rays(CAMERA), -1, 0)
    across, ahead = x * HEIGHT / y.clip(min=1e-6), z * HEIGHT / y.clip(min=1e-6)
    shapes = ((np.abs(across - 0.08 * k) < 1) & (ahead < 9.5) for k in range(len(images)))
    return [(one * (1 - 0.6 * shape[..., None])).astype(np.uint8) for one, shape in zip(images, shapes, strict=True)]
