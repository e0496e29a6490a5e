"""Tells a sequence, whose every frame is near the one before, from a tour of photos. It needs no weights."""

from collections.abc import Callable

import numpy as np

from panopose.errors import PanoPoseError
from panopose.frames.motion import WIDTH, MotionMeter
from panopose.frames.picture import Picture
from panopose.geometry.camera import Camera
from panopose.tracking.features.matching import Matcher
from panopose.tracking.features.patches import areas
from panopose.tracking.options import DEFAULTS
from panopose.tracking.views import View

NEAR_DEG, NEAR_SHARE = 5, 0.6
"""Frames of a video have less parallax than this, in at least this share of their steps."""
MIN_AREA = 25
"""Of a wider step's matches, where a sphere has 130. Look-alike rooms reach 17."""
MOST_PHOTOS = 3000
_GLANCES, _ENOUGH_GLANCES, _MATCHED_STEPS, _MATCHED_WIDTH = 9, 4, 48, 1024


def is_tour(picture_at: Callable[[int, int], Picture], length: int, camera: Camera) -> bool:
    """`picture_at(index, width)` reads one of `length` frames. Only a few are asked for.

    A video may have cuts. Of frames further apart, each must match the next all around, or the tracker would guess.
    """
    meter, near = MotionMeter(camera), list[bool]()
    for step in _steps(length, _GLANCES):
        pictures = [picture_at(index, min(2 * WIDTH, camera.width)) for index in (step, step + 1)]
        if not any(View.of(one).is_blank for one in pictures):
            motion = meter.between(*(meter.view(one.image, one.mask) for one in pictures))
            near.append(not motion.is_cut and motion.parallax_deg < NEAR_DEG)
        if len(near) == _ENOUGH_GLANCES and all(near):
            break
    if sum(near) >= NEAR_SHARE * len(near):
        return False
    small = camera.resized(min(_MATCHED_WIDTH, camera.width))
    matcher, allowed = Matcher(lambda index: picture_at(index, small.width), small, DEFAULTS), min(length // 50, 4)
    for step in sorted(_steps(length, _MATCHED_STEPS)):
        is_wide = matcher.add(step, step + 1) and areas(matcher.pairs[step, step + 1][0][1], small).sum() > MIN_AREA
        if (allowed := allowed - (not is_wide)) < 0:
            if length > MOST_PHOTOS:
                raise PanoPoseError(
                    f"A folder holds {length} photos in no order, and a tour may have {MOST_PHOTOS}. Track it in parts."
                )
            return True
    return False


def _steps(length: int, most: int) -> list[int]:
    """Spread over the frames, as are the first few."""
    steps = np.unique(np.linspace(0, length - 2, min(most, max(length - 1, 0))).round().astype(int)).tolist()
    return steps[::2] + steps[1::2]
