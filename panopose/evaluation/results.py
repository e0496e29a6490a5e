"""What an evaluation finds.

A test set is the test frames of one sequence, or of all of Metropolis or PanoSUNCG, and has a scale of its own. It is
scored in stretches of consecutive frames, at the trained network's width. Range is that of each pair's first frame:
its errors are unweighted means over the pixels with known range, and then means over frames.

A tour's stretch is a walk along verified pairs, with no wide pairs or loops of three. Its `stereo` and `fitted` have
the poses of the whole tour, joined with the help of the base model, which therefore also chose the pairs.
"""

from dataclasses import dataclass, field

import numpy as np

from panopose.metrics.depth import DepthMetrics
from panopose.metrics.driving import DrivingMetrics
from panopose.metrics.kitti_depth import KittiMetrics
from panopose.metrics.poses import AbsolutePoseMetrics, RelativePoseMetrics, Summary, WidePairMetrics

TRAINED, UNTRAINED, CONSTANT_MOTION = "trained", "untrained", "constant-motion"
FITTED, FIVE_POINT, STEREO = "fitted", "five-point", "stereo"
BASE, START = "base", "start"
"""The model that ships in the package, and the earlier run that this one went on from."""
PRIORS = (START, BASE, UNTRAINED)
"""The networks that a user has without this run's training."""
EARLIER = "pre-trained"
"""The networks before they learned from labels of their own making."""


@dataclass(frozen=True)
class Consistency:
    """How far a loop of estimated poses ends from where it began."""

    rotation_deg: Summary
    translation: Summary
    """As a share of the mean length of the loop's legs."""


@dataclass(frozen=True)
class Checks:
    """Metrics that need no truth."""

    pairs: int
    failed: int
    photometric: Summary
    """0.85 (1 − SSIM) / 2 + 0.15 L1 between a frame and the next one warped onto it, weighted by solid angle."""
    photometric_no_warp: Summary
    """The same on the same pixels, with the next frame as it is."""
    forward_backward: Consistency
    """Of a → b → a."""
    three_frame: Consistency
    """Of a → b → c, undone by the estimate for a → c."""
    log_range_spread: Summary
    """The standard deviation of log range within a frame."""
    turn: Summary
    """Radians of estimated rotation."""
    parallax: Summary
    """Estimated translation over the frame's median range."""


@dataclass(frozen=True)
class Picture:
    """One pair, for people to look at."""

    name: str
    first: np.ndarray
    rebuilt: np.ndarray
    """The second image, warped into the first one's view."""
    mask: np.ndarray
    error: np.ndarray
    error_no_warp: np.ndarray


@dataclass(frozen=True)
class RangePicture:
    """One frame, for people to look at. A range is 0 where it is unknown."""

    name: str
    image: np.ndarray
    mask: np.ndarray
    ranges: dict[str, np.ndarray]
    """By system, each in a unit of its own. A network's is from this image alone."""
    true_range: np.ndarray | None


@dataclass(frozen=True)
class SystemResult:
    """A part is None where the truth for it is missing, or the system does not give it."""

    system: str
    pose: RelativePoseMetrics | None = None
    trajectory: AbsolutePoseMetrics | None = None
    """A network's steps are chained, up to a failed pair. The tracker's path is scored as it is."""
    depth: DepthMetrics | None = None
    """After a solver head has corrected range with the next frame."""
    single_image_depth: DepthMetrics | None = None
    wide: WidePairMetrics | None = None
    cover: Summary | None = None
    """Stereo's: the share that has a range, of the pixels with a true one or else of all but people and the sky."""
    covered_depth: DepthMetrics | None = None
    """On the pixels that stereo covers."""
    completed_depth: DepthMetrics | None = None
    """Of stereo's range, once this network has completed it."""
    vs_stereo: DepthMetrics | None = None
    """This and the next four are agreement with what stands in for missing truth."""
    vs_stereo_single_image: DepthMetrics | None = None
    vs_tracker: RelativePoseMetrics | None = None
    vs_tracker_wide: WidePairMetrics | None = None
    vs_tracker_translation: Summary | None = None
    """On a drive, with no scale fitted, where both know metres."""
    driving: DrivingMetrics | None = None
    """Steps are each pair's own estimate, and the path is the synchronised one."""
    kitti: KittiMetrics | None = None
    kitti_covered: KittiMetrics | None = None
    """On the points that stereo covers."""
    kitti_cover: Summary | None = None
    benchmark_frames: int = 0
    """Of the frames with true z, those that have it from the benchmark's PNGs and not from scans."""
    checks: Checks | None = None
    path: np.ndarray | None = None
    """`T_world_camera` along the first stretch, aligned to the truth where there is some."""
    picture: Picture | None = None


@dataclass(frozen=True)
class RoadPicture:
    first: int
    second: int
    """Frames of the test set's first stretch."""
    images: dict[str, np.ndarray]


@dataclass(frozen=True)
class SetResult:
    name: str
    fingerprint: str
    frames: int
    true_path: np.ndarray | None
    systems: dict[str, SystemResult]
    is_drive: bool = False
    is_listed: bool = False
    road_pictures: list[RoadPicture] = field(default_factory=list)
    range_pictures: list[RangePicture] = field(default_factory=list)


@dataclass(frozen=True)
class SplitPart:
    split: str
    sequence: str
    start: int
    stop: int


@dataclass(frozen=True)
class SkippedClip:
    name: str
    reason: str


@dataclass(frozen=True)
class Evaluation:
    verdict: str
    """Plain sentences, the judgement first."""
    collapsed: bool
    evaluated_on: str
    """The split. Only `test` is held out."""
    test_sets: list[SetResult]
    split: list[SplitPart]
    skipped: list[SkippedClip]

    @property
    def held_out(self) -> bool:
        return self.evaluated_on == "test"
