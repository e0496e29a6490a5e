"""The thresholds of the tracker that are a choice. The package's docstring lists the steps that use them.

What was fitted as a whole to tell one thing, such as a dissolve, a mirror or a second body, stays with its detector.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TrackerOptions:
    """Errors are in pixels of the tracked frames, and shares run from 0 to 1."""

    # Features
    max_tracks: int = 900
    min_gradient: float = 0.7
    """In grey levels per pixel, along the direction in which a corner is weakest."""
    min_patch_correlation: float = 0.75
    good_share: float = 0.7
    """Once so many of the tracks are found again, no other guess at the motion is tried."""
    hard_share: float = 0.5
    """A step that fewer survive is hard, and is checked: up to a fifth are found by chance in an unrelated frame."""
    track_life: range = range(28, 44)
    """A track ends after so many keyframes. It ties them all together, at a cost that grows with their cube."""

    # Keyframes and edits
    keyframe_parallax_deg: float = 3
    """A frame is a keyframe once the view has moved so far since the last one, less the rotation."""
    keyframe_track_share: float = 0.6
    """Or once no more than this share of that one's tracks is left."""
    close_keyframes: int = 100
    """After so many, a panorama's keyframes lie twice as far apart. A short walk needs them; a long one, the time."""
    max_fade_frames: int = 150
    """What takes longer is a change of the light."""

    # Pairs of keyframes
    pair_gaps: tuple[int, ...] = (1, 2, 4)
    max_pair_error: float = 2
    min_pair_share: float = 0.5
    """Of the common tracks, for a pose to count."""
    few_inliers: int = 40
    """A step with fewer gets help from descriptors, and then from the network."""
    network_deviation_deg: float = 0.1
    """About how far a network's rotation is off."""
    max_network_range_error: float = 0.1
    """The network carries the scale only if, on both sides, its range is typically so close to that of the points."""

    # Descriptors, across hard steps
    matched_gaps: tuple[int, ...] = (1, 2, 3)
    max_matched_photos: int = 16
    """So few frames, each a keyframe, are all matched. Their tracks alone do not even out lens errors."""
    max_features: int = 4000
    max_ratio: float = 0.8
    """Of the distances to the nearest descriptor and to the next."""
    max_match_error: float = 1.5
    min_matches: int = 20
    min_match_share: float = 0.3
    """Unrelated frames stay below one of these two."""

    # Joins and loops
    min_join_area: float = 14
    """Of what confirms a pair, where a sphere has 130. Look-alike rooms match in up to 8."""
    min_join_share: float = 0.45
    """Of the points that should show. In look-alike rooms up to a third do, and in the same room 0.55 or more."""
    remembered_breaks: int = 3
    loop_drift_share: float = 0.03
    """Of the way walked in between, the most that the estimate is taken to be off."""
    loop_near_share: float = 0.5
    """Two views can be matched if they lie within this share of the scene's typical range."""
    max_loops: int = 32
    """Each makes bundle adjustment denser."""
    max_matched_loops: int = 16
    """Those sought by descriptors, which take a second or more."""

    # Bundle adjustment
    noise_floors: tuple[float, ...] = (1.0, 0.3, 0.1, 0.01, 0.01, 0.01)
    """One for each round. At first the poses are wrong, and a large error does not yet mean an outlier."""
    outlier_deviations: float = 4
    max_reprojection_error: float = 2
    max_range_error: float = 0.05
    """Of a point that is given out, as a share of its range."""

    # The world
    upright_odds: float = 2.5
    """The log odds that the camera is upright."""
    sure_odds: float = 1.5
    """The least lead of the likeliest down over any direction that is far from it."""
    max_ground_tilt_deg: float = 30
    nearest_range: float = 2
    median_range: tuple[float, float] = (10, 100)
    """In a world without metres, the nearest points lie so far away, unless that takes the median out of bounds."""


DEFAULTS = TrackerOptions()
