"""`panopose track` on a large video, beside decoding it and nothing else."""

from pathlib import Path
from tempfile import TemporaryDirectory

import av
import cv2
import numpy as np

from panopose.bench.rows import Row, interleaved
from panopose.geometry.camera import Equirectangular
from panopose.render import hall, render_frame, walk
from panopose_flows.bench.scaling import PANOPOSE, cost_of
from panopose_flows.runtime.terminal import progress_bar

WIDTH, RENDERED, FRAMES, RATE = 5760, Equirectangular(1024, 512), 200, 10
NOISE_LEVELS = 2
X264 = {"preset": "veryfast", "crf": "20", "maxrate": "40M", "bufsize": "20M", "g": str(RATE)}
DECODE = """
import sys, av
with av.open(sys.argv[1]) as container:
    container.streams.video[0].thread_type = "AUTO"
    for frame in container.decode(video=0):
        if sys.argv[2:]:
            frame.to_ndarray(format=sys.argv[2])
"""


def video(source: str | None, rounds: int = 3) -> list[Row]:
    """The floor leaves the frames as the decoder gives them. The second row's also makes them RGB."""
    with TemporaryDirectory(prefix="panopose-bench-") as folder:
        file = source or write_video(Path(folder) / "walk.mp4")
        ours, bare = interleaved(
            lambda: cost_of("panopose track", *PANOPOSE, "track", file, "--out", f"{folder}/out", "--overwrite")[0],
            lambda: cost_of("the decoder", "-c", DECODE, file)[0],
            rounds,
        )
        to_rgb, _ = cost_of("the decoder, to RGB", "-c", DECODE, file, "rgb24")
    return [Row("video/decode", ours, bare, "s"), Row("video/decode-to-rgb", ours, to_rgb, "s")]


def write_video(path: Path) -> Path:
    """An enlarged walk, as H.264 with a key frame each second. Noise gives it about a camera's bits for a frame."""
    scene, rng, height = hall(0), np.random.default_rng(0), WIDTH // 2
    with av.open(path, "w") as container, progress_bar("Rendering a video") as show:
        stream = container.add_stream("libx264", RATE, X264)
        stream.width, stream.height, stream.thread_type = WIDTH, height, "AUTO"
        noise = rng.normal(0, NOISE_LEVELS, (height, WIDTH)).round().astype(np.int16)
        for done, T in enumerate(walk(scene, FRAMES), start=1):
            large = cv2.resize(render_frame(scene, T, RENDERED)[0], (WIDTH, height), interpolation=cv2.INTER_CUBIC)
            planes: np.ndarray = cv2.cvtColor(large, cv2.COLOR_RGB2YUV_I420)
            planes[:height] = cv2.add(planes[:height], rng.permutation(noise), dtype=cv2.CV_8U)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
            show(done, FRAMES)
        container.mux(stream.encode())
    return path
