"""A film of a drive's warp compositions, each above the two frames that it is made of."""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import invert
from panopose.geometry.reframing import reframed, undistorted
from panopose.ground.road import composition, over_level_road
from panopose_storage.exports.scene import Scene, Show, part_name
from panopose_storage.sources.picking import tracked_frames

GAP = 5
MAX_WIDTH = 960


def export_video(scene: Scene, folder: Path, show: Show) -> None:
    parts = {number: part for number, part in enumerate(scene.parts) if part.segment.camera_height is not None}
    if not isinstance(scene.camera, Pinhole) or not parts:
        raise PanoPoseError(
            f"{scene.sequence.location}: --export video needs a drive in which the road shows. Leave it out."
        )
    done, total = 0, sum(len(part.segment.frames) for part in parts.values())
    for number, part in parts.items():
        for _ in _film(part, folder / f"{part_name('compositions', number)}.mp4"):
            show(done := done + 1, total)


def _film(scene: Scene, path: Path) -> Iterator[None]:
    """Yields after each frame."""
    import av

    segment, own = scene.segment, scene.camera
    assert isinstance(own, Pinhole) and segment.camera_height is not None
    own = own.resized(min(own.width, MAX_WIDTH))
    camera, records = undistorted(own), [scene.tracked.frames[place] for place in segment.frames]
    rate = Fraction(1 / np.median(np.diff([record.time for record in records]))).limit_denominator(100)
    recent: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=GAP + 1)
    with av.open(path, "w") as container:
        # Frames without times of their own are one second apart.
        stream = container.add_stream("h264", rate=rate if 1 < rate <= 120 else 10, options={"preset": "veryfast"})
        stream.width, stream.height = camera.width // 2 * 2, 3 * camera.height // 2 * 2
        frames = tracked_frames(scene.sequence, scene.tracked, own.width, segment.frames)
        starts = {source.places.start for source in scene.tracked.sources}
        for place, frame, T in zip(segment.frames, frames, segment.T_world_camera, strict=True):
            if place in starts:
                recent.clear()
            image = frame.image if own.is_ideal else reframed(frame.image, own, camera)
            recent.append((image, T))
            first, T_first = recent[0]
            parameters = over_level_road(invert(T_first) @ T, segment.camera_height)
            picture = np.vstack([composition(first, image, parameters, camera), first, image])
            picture = np.ascontiguousarray(picture[: stream.height, : stream.width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            yield
        container.mux(stream.encode())
