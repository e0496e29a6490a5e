"""The contract between a training stage and the stream that feeds it."""

from dataclasses import dataclass

import numpy as np

from panopose.geometry.camera import Camera


@dataclass(frozen=True)
class WindowSpec:
    """Which frames make up one training sample."""

    length: int
    """Frames in a window, in the order of their sequence."""
    width: int
    """The width at which frames are delivered."""
    parallax_deg: tuple[float, float] = (0.0, 0.0)
    """Each window draws a parallax from this range, and spaces its frames by about that much, at least one apart."""
    singles: bool = False
    """Whether unrelated panoramas may be drawn too. Only for windows of one frame."""
    gaps: tuple[int, int] | None = None
    """In place of `parallax_deg`, each window draws the number of frames between its own from this range."""
    camera: Camera | None = None
    """The view that frames are brought to. By default they are only resized."""
    labels: bool = False
    """Whether frames come with the labels of their stage."""
    features: bool = False
    """Whether frames come with the features of the method's backbone."""
    log_uniform: bool = False
    """Whether the parallax is drawn evenly in its logarithm."""
    most_frames: int | None = None
    """Of longer footage only about so many frames are drawn from, and only those get labels and features."""
    zooms: tuple[float, ...] = ()
    """If there are some, features are of each frame `zoomed` by each, one after the other along the channels."""
    strangers: int = 0
    """So many frames from anywhere in the footage follow the window's own."""


@dataclass(frozen=True)
class Windows:
    """One worker's slice of a global batch. It holds no true poses or depth."""

    images: np.ndarray
    """RGB, uint8, (b, length, h, w, 3)."""
    masks: np.ndarray
    """True where a pixel shows the scene, bool, (b, length, h, w)."""
    seeds: np.ndarray
    """Seeds each window's augmentation: a function of seed, stage, step and place in the global batch. int64, (b,)."""
    labels: np.ndarray | None = None
    """A record for each frame, (b, length)."""
    camera: Camera | None = None
    """None for panoramas."""
    features: np.ndarray | None = None
    """The backbone's, float16, (b, length, c, rows, columns)."""

    def __getitem__(self, rows: slice) -> "Windows":
        labels, features = (None if one is None else one[rows] for one in (self.labels, self.features))
        return Windows(self.images[rows], self.masks[rows], self.seeds[rows], labels, self.camera, features)
