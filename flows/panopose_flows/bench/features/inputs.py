"""What the features are timed on. Each function puts `count` of something into a folder, and returns its path."""

import json
import shutil
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import av
import numpy as np
import pymap3d
from gpxpy.gpx import GPX, GPXTrack, GPXTrackPoint, GPXTrackSegment
from scipy.spatial.transform import Rotation

from panopose.geometry.pose import chain, invert, pose_from
from panopose.prefetch import in_threads
from panopose.render import hall, render_frame, walk
from panopose_flows.bench.footage import RENDERED, turning_walk, write_jpeg
from panopose_storage.g2o import EDGE
from panopose_storage.rendered import FRAME_RATE, drive_poses, write_drive
from panopose_storage.trajectory import tum_values, write_tum

TOUR_STEP = 23
"""Of a walk's frames, which puts photos about 1.6 m apart."""
DRIVE_WIDTH = 640
GAPS, LOOP = (1, 2, 4), 500
"""Between the poses of an edge. The path is a circle, and each lap is tied to the one before at every tenth pose."""


def frames(folder: Path, count: int) -> Path:
    for index, image in enumerate(turning_walk(count)):
        write_jpeg(folder / f"{index:06d}.jpg", image)
    return folder


def video(folder: Path, count: int) -> Path:
    with av.open(file := folder / "walk.mp4", "w") as container:
        stream = container.add_stream("h264", rate=FRAME_RATE, options={"preset": "veryfast", "crf": "18"})
        stream.width, stream.height = RENDERED.width, RENDERED.height
        for image in turning_walk(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return file


def tour(folder: Path, count: int) -> Path:
    """Of two halls in turn, since photos that each match the next are taken for a sequence."""
    rng, halls = np.random.default_rng(0), [hall(1), hall(2)]
    turns = pose_from(Rotation.from_rotvec(rng.uniform(0, 7, (count, 1)) * [0, 1, 0]).as_matrix(), np.zeros((count, 3)))
    stands = [walk(scene, TOUR_STEP * count)[::TOUR_STEP] @ turns for scene in halls]

    def write_photo(index: int) -> None:
        image, _ = render_frame(halls[index % 2], stands[index % 2][index // 2], RENDERED)
        write_jpeg(folder / f"{index:06d}.jpg", image)

    in_threads(write_photo, range(count), 2)
    return folder


def drive(folder: Path, count: int) -> Path:
    """Its frames are a second apart, so that a short one has enough fixes."""
    write_drive(folder, count, DRIVE_WIDTH)
    np.savetxt((sequence := folder / "sequences" / "00") / "times.txt", np.arange(count))
    return sequence


def gpx(folder: Path, count: int) -> Path:
    """The drive's, with a fix for each frame."""
    (log := GPX()).tracks.append(track := GPXTrack())
    track.segments.append(segment := GPXTrackSegment())
    for index, (east, down, north) in enumerate(drive_poses(count)[:, :3, 3]):
        time = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=index)
        latitude, longitude, altitude = map(float, pymap3d.enu2geodetic(east, north, -down, 49, 8, 100))
        segment.points.append(GPXTrackPoint(latitude, longitude, altitude, time))
    (file := folder / "drive.gpx").write_text(log.to_xml())
    return file


def truth(folder: Path, count: int) -> Path:
    write_tum(file := folder / "truth.txt", np.arange(count) / FRAME_RATE, _laps(count))
    return file


def estimate(folder: Path, count: int) -> Path:
    write_tum(file := folder / "estimate.txt", np.arange(count) / FRAME_RATE, _laps(count) @ _noise(count))
    return file


def graph(folder: Path, count: int) -> Path:
    pairs = [(first, first + gap) for gap in GAPS for first in range(count - gap)]
    first, second = np.transpose(pairs + [(first, first + LOOP) for first in range(0, count - LOOP, 10)])
    T_world_node = _laps(count)
    measured = tum_values(invert(T_world_node[first]) @ T_world_node[second] @ _noise(len(first)))
    information = np.diag(np.repeat([0.03**-2, 0.002**-2], 3))[np.triu_indices(6)]
    rows = np.column_stack([first, second, measured, np.tile(information, (len(first), 1))])
    np.savetxt(file := folder / "graph.g2o", rows, f"{EDGE} %d %d" + " %.9g" * 28)
    return file


def study(folder: Path, count: int) -> Path:
    """One trial, whatever the count, which is the footage's."""
    (file := folder / "study.yaml").write_text("seeds: [0]\n")
    return file


def copies(run: Path, folder: Path, count: int) -> Path:
    """Of what `report` reads of a run. Each has another learning rate, or it would count once."""
    for index in range(count):
        (copy := folder / f"run-{index}").mkdir()
        for file in run.glob("metrics.*"):
            shutil.copy(file, copy)
        record = json.loads((run / "config.json").read_text())
        record["train"]["learning_rate"] *= 1 + index
        (copy / "config.json").write_text(json.dumps(record))
    return folder


def _laps(count: int) -> np.ndarray:
    step = pose_from(Rotation.from_rotvec([0, 2 * np.pi / LOOP, 0]).as_matrix(), np.array([0.0, 0, 1]))
    return chain(np.tile(step, (count - 1, 1, 1)))


def _noise(count: int) -> np.ndarray:
    turns, shifts = np.random.default_rng(0).normal(size=(2, count, 3))
    return pose_from(Rotation.from_rotvec(0.002 * turns).as_matrix(), 0.03 * shifts)


INPUTS: dict[str, Callable[[Path, int], Path]] = {
    make.__name__: make for make in (frames, video, tour, drive, gpx, truth, estimate, graph, study)
}
