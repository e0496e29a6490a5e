"""The Homography Estimation Module: warp by a prediction, measure the flow that is left on the road, and fit again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import cv2
import numpy as np

from panopose.frames.picture import Picture
from panopose.geometry.camera import Pinhole, pixel_centres, pixel_rays
from panopose.geometry.ground_relative import cameras, from_homography, homography
from panopose.geometry.reframing import look_up, reframed, reframed_mask, without_lens
from panopose.ground.road import Segmenter, mapped, road_ahead, warped

Flow: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From two RGB uint8 images of one size, at least 32×32: pixels from the first to the second, float32 (h, w, 2)."""
Road: TypeAlias = str | Segmenter
"""`AHEAD` for a lane on the predicted plane, `MASKS` for the frames' own masks, or what a segmenter sees."""

FOCAL_PIXELS = 370
"""Frames are reduced to this focal length: half of KITTI's."""
AHEAD, MASKS = "ahead", "masks"
LANE_HALF_WIDTH, LANE_REACH = 2.2, 16.0
"""In camera heights."""
_FAR = 40.0
ROUNDS = 2
THRESHOLD_PIXELS = 0.4
MIN_INLIERS, MIN_INLIER_SHARE = 100, 0.35
_MIN_GRADIENT = 0.5
"""Flow means nothing on road that is plain black or white."""
_MAX_HEIGHT_CHANGE, _MAX_TILT_DEG = 0.25, 20
_STRIDE = 3


@dataclass(frozen=True)
class RoadFrame:
    image: np.ndarray
    usable: np.ndarray
    """What is not masked, and with a segmenter, is road."""
    textured: np.ndarray


def dis_flow(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """OpenCV's DIS, which needs no weights."""
    # A new object each time: it is cheap, and one that is kept is not safe across threads or image sizes.
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    dis.setFinestScale(0)
    dis.setVariationalRefinementIterations(2)
    greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, second)]
    return dis.calc(greys[0], greys[1], None)  # type: ignore[call-overload]


class HomographyFitter:
    def __init__(self, camera: Pinhole, flow: Flow = dis_flow, road: Road = AHEAD) -> None:
        self.source, self._flow, self._road = camera, flow, road
        self.ideal = without_lens(camera)
        """A plane gives a homography only between views without a lens."""
        self.camera = without_lens(camera, FOCAL_PIXELS)
        self._half_width, self._reach = (LANE_HALF_WIDTH, LANE_REACH) if road == AHEAD else (_FAR, _FAR)
        self._pixels = pixel_centres(self.camera).astype(np.float32)
        self._rays = pixel_rays(self.camera).astype(np.float32)

    def prepare(self, picture: Picture) -> RoadFrame:
        image = reframed(picture.image, self.source, self.camera)
        usable = reframed_mask(picture.mask, self.source, self.camera)
        if isinstance(self._road, Segmenter):
            usable &= reframed_mask(self._road(picture.image), self.source, self.camera)
        strength = cv2.cornerMinEigenVal(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32), 7)
        return RoadFrame(image, usable, strength > 4 * _MIN_GRADIENT**2)

    def refine(self, first: RoadFrame, second: RoadFrame, predicted: np.ndarray) -> tuple[np.ndarray, int]:
        """The fitted parameters and their inliers, or the prediction and 0.

        A second round starts from the first one's fit, which leaves less flow to measure.
        """
        best, inliers, grid = predicted, 0, np.s_[::_STRIDE, ::_STRIDE]
        for _ in range(ROUNDS if np.isfinite(homography(predicted, self.camera)).all() else 0):
            flow, road = self.road_flow(first, second, best)
            chosen = (road & second.textured)[grid]
            after = self._pixels[grid][chosen]
            before = mapped(after + flow[grid][chosen], np.linalg.inv(homography(best, self.camera)))
            if len(after) < MIN_INLIERS:
                break
            H, agree = cv2.findHomography(before, after, cv2.RANSAC, THRESHOLD_PIXELS, maxIters=200)
            if H is None or not _is_sane(parameters := from_homography(H, self.camera, predicted)):
                break
            is_sure = agree.sum() >= max(MIN_INLIERS, MIN_INLIER_SHARE * len(after))
            best, inliers = parameters, int(agree.sum() * is_sure)
        return best if inliers else predicted, inliers

    def road_flow(self, first: RoadFrame, second: RoadFrame, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In the second frame's view: the flow (h, w, 2) from it to the warped first frame, and where the road is."""
        H, camera = homography(parameters, self.camera), self.camera
        moved, flow = warped(first.image, H, camera), np.zeros_like(self._pixels)
        road = second.usable & road_ahead(self._rays, -cameras(parameters)[1][:3, 2], self._half_width, self._reach)
        origins = mapped(self._pixels[road], np.linalg.inv(H))
        inside = ((origins > 2) & (origins < [camera.width - 2, camera.height - 2])).all(axis=1)
        road[road] = inside & look_up(first.usable, origins)
        x, y, width, height = cv2.boundingRect(road.astype(np.uint8))
        if width:
            top, left = max(0, min(y - 8, camera.height - 32)), max(0, min(x - 8, camera.width - 32))
            box = np.s_[top : max(y + height + 8, top + 32), left : max(x + width + 8, left + 32)]
            flow[box] = self._flow(np.ascontiguousarray(second.image[box]), np.ascontiguousarray(moved[box]))
        return flow, road


def _is_sane(parameters: np.ndarray) -> bool:
    """A car stays on the road, and upright."""
    h_i, roll_i, pitch_i, _, _, h_j, roll_j, pitch_j, _ = parameters
    tilt = np.degrees(np.abs([roll_i, pitch_i, roll_j, pitch_j]).max())
    return bool(np.isfinite(parameters).all() and abs(h_j / h_i - 1) < _MAX_HEIGHT_CHANGE and tilt < _MAX_TILT_DEG)
