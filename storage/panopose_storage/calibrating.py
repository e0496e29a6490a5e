"""One lens for all the clips of a dash camera, found before anything else is made of them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Calibration, Camera
from panopose.tracking.result import LensFit
from panopose_storage.sources.picking import pictured
from panopose_storage.sources.record import Frame, Sequence, Wrapper

MAX_FRAMES = 1000
"""Of a stretch that is calibrated at once."""


@dataclass(frozen=True)
class Calibrated(Wrapper):
    """A sequence with the camera that its footage showed."""

    lens: LensFit
    calibration = Calibration.FIXED

    @property
    def camera(self) -> Camera:
        own = self.inner.camera
        return self.lens.camera.resized(own.width, own.height) if self.lens.is_corrected else own

    def through(self, read: Callable[[int], Iterator[Frame]], width: int) -> Iterator[Frame]:
        return read(width)


def surest_lens(
    clips: list[tuple[Sequence, range]], width: int, known: Iterable[LensFit | None], tell: Callable[[str], None]
) -> LensFit | None:
    """Of the `known` fits and those of the clips' frames, which are read only until one is sure.

    A clip's later stretches are read only while lengths would be in doubt. None if no clip can be read.
    """
    from panopose.tracking.tracker import calibrate  # reading footage need not wait for SciPy

    fits = list(filter(None, known))

    def surest() -> LensFit | None:
        return min(fits, key=lambda fit: fit.focal_deviation, default=None)

    for turn, stretches in enumerate(zip_longest(*(_stretches(*clip) for clip in clips))):
        for sequence, stretch in filter(None, stretches):
            if (best := surest()) and (best.is_sure or (turn and not best.is_doubtful)):
                return best
            tell(f"Calibrating on frames {stretch.start} to {stretch.stop - 1} of {sequence.name}.")
            camera = sequence.camera.resized(min(width, sequence.camera.width))
            with suppress(PanoPoseError):  # a damaged clip is named when its own turn comes
                frames = sequence.frames(camera.width, stretch.start, stretch.stop)
                fits.append(calibrate(map(pictured, frames), camera, sequence.calibration))
    return surest()


def check_shown(lens: LensFit, location: str) -> None:
    """A network takes the focal length as true, and cannot say how far off its metres are."""
    if lens.calibration == Calibration.GUESSED and not lens.is_shown:
        raise PanoPoseError(
            f"{location}: the footage does not show its focal length, since it hardly turns. "
            "Give the camera's --intrinsics, or include a corner."
        )


def _stretches(sequence: Sequence, frames: range) -> list[tuple[Sequence, range]]:
    count = -(-len(frames) // MAX_FRAMES)
    return [(sequence, frames[k * len(frames) // count : (k + 1) * len(frames) // count]) for k in range(count)]
