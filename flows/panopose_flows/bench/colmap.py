"""`panopose track` beside both of COLMAP's pipelines for panoramas: time, frames posed and accuracy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from panopose.bench.rows import Row
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular
from panopose.metrics.alignment import is_posed
from panopose.metrics.trajectory import trajectory_metrics
from panopose_flows.bench.scaling import PANOPOSE, cost_of
from panopose_flows.runtime.terminal import console, progress_bar
from panopose_storage.sources import Sequence, is_store, open_sequence
from panopose_storage.sources.folder import ImageFolder
from panopose_storage.sources.images import read_header
from panopose_storage.store.intake import open_stored
from panopose_storage.trajectory import read_tum

WALK_FRAMES, WALK_WIDTH = 60, 1024
ACCURACY = {"rre_median_deg": "degrees", "rtae_median_deg": "degrees", "rse_median": "ratio", "ate_pct": "% of path"}
PIPELINES = {
    "colmap": ("spherical", "sparse"),
    "colmap-rig": ("perspective_overlapping", "sparse_equirectangular"),
}
"""The `render_type` of `pycolmap.panorama`, and the folder of its models. The rig has twelve pinhole views."""
RECONSTRUCT = """
import sys
from pathlib import Path
from pycolmap.panorama import PanoramaReconstructionOptions as Options, reconstruct
options = Options(render_type=sys.argv[3], matcher=sys.argv[4], mapper="global", show_progress=False)
reconstruct(Path(sys.argv[1]), Path(sys.argv[2]), options)
"""
"""It is timed as a whole process, so it imports nothing of PanoPose."""


@dataclass(frozen=True)
class Outcome:
    seconds: float
    T_world_camera: np.ndarray
    """For every frame, NaN where it has no pose."""


def against_colmap(source: str | None) -> list[Row]:
    with workplace() as work:
        return beside_colmap(render_walk(work / "walk") if source is None else source, work, PIPELINES, "sequential")


@contextmanager
def workplace() -> Iterator[Path]:
    if find_spec("pycolmap") is None:
        raise PanoPoseError("This benchmark needs pycolmap. Install it with `pip install 'panopose[bench]'`.")
    with TemporaryDirectory(prefix="panopose-bench-") as folder:
        yield Path(folder)


def beside_colmap(source: str, work: Path, pipelines: Iterable[str], matcher: str) -> list[Row]:
    sequence = open_footage(source)
    truth, times = sequence.true_poses(), _write_frames(sequence, work / "images")
    ours = _run_track(source, times, work / "track")
    baselines = {name: _run_colmap(name, work, len(times), matcher) for name in pipelines}
    return [row for name, baseline in baselines.items() for row in compare(name, ours, baseline, truth)]


def open_footage(source: str) -> Sequence:
    return (open_stored if is_store(source) else open_sequence)(source)


def _write_frames(sequence: Sequence, folder: Path) -> np.ndarray:
    """Number the frames for COLMAP, which orders them by name, and return their times."""
    folder.mkdir()
    if isinstance(sequence, ImageFolder) and _are_alike(sequence):
        for index, name in enumerate(sequence.images):
            (folder / f"{index:06d}{Path(name).suffix}").write_bytes((sequence.root / name).read_bytes())
        return sequence.times()
    times = []
    with progress_bar("Writing frames for COLMAP") as show:
        for frame in sequence.frames(sequence.camera.width):
            jpeg = cv2.imencode(".jpg", frame.image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 98])[1]
            (folder / f"{frame.index:06d}.jpg").write_bytes(jpeg.tobytes())
            times.append(frame.time)
            show(len(times), sequence.length)
    return np.array(times)


def _run_track(source: str, times: np.ndarray, out: Path) -> Outcome:
    seconds, _ = cost_of("panopose track", *PANOPOSE, "track", source, "--out", out)
    posed_times, poses = read_tum(out / "trajectory.txt")
    T_world_camera = np.full((len(times), 4, 4), np.nan)
    T_world_camera[np.searchsorted(times[:-1] + np.diff(times) / 2, posed_times)] = poses
    return Outcome(seconds, T_world_camera)


def _run_colmap(name: str, work: Path, frames: int, matcher: str) -> Outcome:
    """The poses are those of its largest model."""
    from pycolmap import Reconstruction

    render_type, models = PIPELINES[name]
    (out := work / name).mkdir()
    seconds, _ = cost_of(name, "-c", RECONSTRUCT, work / "images", out, render_type, matcher)
    largest = max(map(Reconstruction, out.glob(f"{models}/*/")), key=Reconstruction.num_reg_images, default=None)
    T_world_camera = np.full((frames, 4, 4), np.nan)
    for image in largest.images.values() if largest else ():
        if image.has_pose:
            T_world_camera[int(Path(image.name).stem)] = [*image.cam_from_world().inverse().matrix(), [0, 0, 0, 1]]
    return Outcome(seconds, T_world_camera)


def compare(name: str, ours: Outcome, baseline: Outcome, truth: np.ndarray | None) -> list[Row]:
    """Without truth, the accuracy rows say how far our poses are from COLMAP's, and have no baseline."""
    our_frames, their_frames = is_posed(ours.T_world_camera), is_posed(baseline.T_world_camera)
    rows = [
        Row(f"{name}/seconds", ours.seconds, baseline.seconds, "s"),
        Row(f"{name}/posed", int(our_frames.sum()), int(their_frames.sum()), f"of {len(our_frames)} frames", True),
    ]
    if truth is None:
        agreement = _accuracy(baseline.T_world_camera[their_frames], ours.T_world_camera[their_frames])
        return rows + [Row(f"{name}/agreement_{key}", agreement[key], None, unit) for key, unit in ACCURACY.items()]
    our_errors, their_errors = _accuracy(truth, ours.T_world_camera), _accuracy(truth, baseline.T_world_camera)
    return rows + [Row(f"{name}/{key}", our_errors[key], their_errors[key], unit) for key, unit in ACCURACY.items()]


def _accuracy(T_true: np.ndarray, T_estimated: np.ndarray) -> dict[str, Any]:
    enough = is_posed(T_estimated).sum() >= 2
    return trajectory_metrics(T_true, T_estimated, "sim3") if enough else dict.fromkeys(ACCURACY)


def _are_alike(folder: ImageFolder) -> bool:
    """Whether COLMAP can take the user's own files: its one camera needs one size."""
    return len({read_header(folder.root / name).size[0] for name in folder.images}) == 1


def render_walk(folder: Path) -> str:
    from panopose.render import hall, walk
    from panopose_storage.rendered import DEMO_SEED, write_footage

    console.print(f"Rendering a walk of {WALK_FRAMES} frames")
    scene = hall(DEMO_SEED)
    write_footage(folder, scene, walk(scene, WALK_FRAMES), Equirectangular(WALK_WIDTH, WALK_WIDTH // 2))
    return str(folder)
