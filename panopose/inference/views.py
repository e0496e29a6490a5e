"""The range of a whole pinhole image, from a depth-net that knows one view of a drive.

A view that is zoomed about the horizon looks to it like a shorter or a longer street, as wide and as high.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from panopose.geometry.camera import Pinhole, pixel_rays
from panopose.geometry.reframing import reframed

WIDEST, LOWEST = 3.0, 1.1
"""In focal lengths from the axis. Beyond that, the range at the edge is repeated."""
RIM = 0.1
"""The share of a view's sides over which it fades into the others."""
BELOW_HORIZON = 0.05
"""The sine of the angle from which two views are compared. Both know the road better than the sky."""
_MAP_WIDTH = 640


def whole_range(
    predict: Callable[[np.ndarray], np.ndarray],
    image: np.ndarray,
    camera: Pinhole,
    own: Pinhole,
    zooms: tuple[float, ...],
) -> np.ndarray:
    """`predict` gives the range of an image that `own` sees, and has learned from `zooms` of it.

    Those are averaged. What a wider camera sees beyond them comes from one more view, which holds all of it.
    """
    small = camera.resized(min(camera.width, _MAP_WIDTH))

    def inverse(view: Pinhole, side: int = 1) -> np.ndarray:
        found = predict(np.ascontiguousarray(reframed(image, camera, view)[:, ::side]))[:, ::side]
        return reframed(_ahead(view) * own.fy / (found * _ahead(own) * view.fy), view, small)

    views = [replace(own, fx=own.fx * abs(zoom), fy=own.fy * abs(zoom)) for zoom in zooms]
    maps = [inverse(view, int(np.sign(zoom))) for view, zoom in zip(views, zooms, strict=True)]
    weights = [_inside(small, view) for view in views]
    mean = np.average(maps, axis=0, weights=[np.ones_like(maps[0]), *weights[1:]])
    if wide := _holding(small, own):
        outer, share = inverse(wide), weights[0]
        if (on_road := (share == 1) & (pixel_rays(small)[..., 1] > BELOW_HORIZON)).any():
            outer *= np.median((mean / outer)[on_road])
        mean = share * mean + (1 - share) * outer
    return 1 / cv2.resize(mean.astype(np.float32), (camera.width, camera.height))


@lru_cache(maxsize=8)
def _ahead(view: Pinhole) -> np.ndarray:
    return pixel_rays(view)[..., 2].astype(np.float32)


@lru_cache(maxsize=8)
def _inside(camera: Pinhole, view: Pinhole) -> np.ndarray:
    """For each of the camera's pixels, from 0 at the view's edge to 1 within its rim."""
    pixels, is_seen = view.project(pixel_rays(camera))
    places = pixels / [view.width, view.height]
    return is_seen * (np.minimum(places, 1 - places).min(-1) / RIM).clip(0, 1)


@lru_cache(maxsize=8)
def _holding(camera: Pinhole, own: Pinhole) -> Pinhole | None:
    """`own`, zoomed out to the camera's sides and bottom. None if it nearly reaches them as it is."""
    x, y, z = np.moveaxis(pixel_rays(camera), -1, 0)
    across, down = (min(float((one / z.clip(min=1e-6)).max()), most) for one, most in ((abs(x), WIDEST), (y, LOWEST)))
    fx, fy = min(own.cx / across, own.fx), min((own.height - own.cy) / max(down, 1e-6), own.fy)
    return replace(own, fx=fx, fy=fy) if min(fx / own.fx, fy / own.fy) < 1 - RIM else None
