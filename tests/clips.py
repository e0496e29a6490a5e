"""Small rendered clips, as folders and as videos."""

from fractions import Fraction
from functools import cache

import av
import numpy as np
from PIL import Image

from panopose.geometry.camera import Equirectangular
from panopose.render import hall, render_frame, walk

CAMERA = Equirectangular(256, 128)
_hall = cache(hall)


@cache
def view(seed, index):
    """The pose, image and range of one frame of a walk."""
    T_world_camera = walk(_hall(seed), index + 1)[index]
    return T_world_camera, *render_frame(_hall(seed), T_world_camera, CAMERA)


def images(count, seed=0, start=0):
    return [view(seed, index)[1] for index in range(start, start + count)]


def write_folder(folder, frames, start=0, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(frames, start):
        Image.fromarray(image).save(folder / f"{index}{suffix}")
    return folder


def write_video(path, frames, times_ms=None, codec="libx264", pixels="yuv420p", options=None, encoder=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=25, options=encoder or {"crf": "12", "x265-params": "log-level=none"})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt, stream.codec_context.time_base = pixels, Fraction(1, 1000)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = times_ms[index] if times_ms else 40 * index, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def damage(path):
    """Overwrite a stretch in the middle, as a failing memory card does. The file keeps its length and its end."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + len(data) // 8] = bytes(len(data) // 8)
    path.write_bytes(data)


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()
