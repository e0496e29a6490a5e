"""A film of a drive's warp compositions, each above the two frames that it is made of."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import invert
from panopose.geometry.reframing import reframed, undistorted
from panopose.ground.road import composition, over_level_road
from panopose_storage.exports.scene import Scene, Show, part_name
from panopose_storage.exports.together import Feed, Wanted, Writing
from panopose_storage.sources.record import Frame

GAP = 5
MAX_WIDTH = 960


def export_video(scene: Scene, folder: Path, show: Show) -> Writing[None]:
    parts = {number: part for number, part in enumerate(scene.parts) if part.segment.camera_height is not None}
    if not isinstance(scene.camera, Pinhole) or not parts:
        raise PanoPoseError(
            f"{scene.sequence.location}: --export video needs a drive in which the road shows. Leave it out."
        )
    with ExitStack() as stack:
        films = (_film(part, folder / f"{part_name('compositions', number)}.mp4") for number, part in parts.items())
        yield Wanted(feeds=frozenset(map(stack.enter_context, films)))


@contextmanager
def _film(scene: Scene, path: Path) -> Iterator[Feed]:
    import av

    segment, own, height = scene.segment, scene.camera, scene.segment.camera_height
    assert isinstance(own, Pinhole) and height is not None
    own = own.resized(min(own.width, MAX_WIDTH))
    camera, records = undistorted(own), [scene.tracked.frames[place] for place in segment.frames]
    rate = Fraction(1 / np.median(np.diff([record.time for record in records]))).limit_denominator(100)
    starts = {source.places.start for source in scene.tracked.sources}
    recent: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=GAP + 1)

    def take(place: int, frame: Frame) -> None:
        if place in starts:
            recent.clear()
        image = frame.image if own.is_ideal else reframed(frame.image, own, camera)
        recent.append((image, T := segment.T_world_camera[np.searchsorted(segment.frames, place)]))
        first, T_first = recent[0]
        parameters = over_level_road(invert(T_first) @ T, height)
        picture = np.vstack([composition(first, image, parameters, camera), first, image])
        picture = np.ascontiguousarray(picture[: stream.height, : stream.width])
        container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        if place == segment.frames[-1]:
            container.mux(stream.encode())

    with av.open(path, "w") as container:
        # Frames without times of their own are one second apart.
        stream = container.add_stream("h264", rate=rate if 1 < rate <= 120 else 10, options={"preset": "veryfast"})
        stream.width, stream.height = camera.width // 2 * 2, 3 * camera.height // 2 * 2
        yield Feed(own.width, frozenset(segment.frames.tolist()), take)
