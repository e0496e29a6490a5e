"""Made-up GPS: fixes along a true path, with a receiver's faults, and the files that hold them."""

from datetime import UTC, datetime

import numpy as np
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from panopose.geometry.camera import Equirectangular
from panopose.geometry.pose import pose_from
from panopose.gps import Fixes
from panopose.gps.earth import from_map, on_map, to_geodetic
from panopose.tracking.observations import Observations
from panopose.tracking.result import FrameRecord, Segment, Status, Tracked

EPOCH = datetime(2024, 5, 17, 9, 30, tzinfo=UTC).timestamp()
HOME = np.array([49.01, 8.42, 115.0])


def wander(rng, count, pause, memory):
    """A Gauss-Markov process of unit variance, (count, 3)."""
    kept, white = np.exp(-pause / memory), rng.normal(size=(count, 3))
    white[1:] *= np.sqrt(1 - kept**2)
    return lfilter([1], [1, -kept], white, axis=0)


def logged(times, centres, seed=0, rate=1, noise=(3, 5, 3), memory=20, jumps=3):
    """The times and places of a log along a path. Each jump is 50 m, and lasts up to three seconds."""
    rng, ticks = np.random.default_rng(seed), np.arange(times[0], times[-1] + 1e-6, 1 / rate)
    points = np.column_stack([np.interp(ticks, times, axis) for axis in centres.T])
    points += wander(rng, len(ticks), 1 / rate, memory) * noise
    for start, angle in zip(rng.choice(len(ticks), jumps), rng.uniform(0, 2 * np.pi, jumps), strict=True):
        points[start : start + rate * rng.integers(1, 4)] += 50 * np.array([np.sin(angle), 0, np.cos(angle)])
    return ticks, points


def log_of(times, points, home=HOME, **keywords):
    return Fixes("clip", to_geodetic(points, home), EPOCH + times, **keywords)


def gpx_of(fixes):
    points = "".join(
        f'<trkpt lat="{lat:.8f}" lon="{lon:.8f}"><ele>{height:.2f}</ele>'
        f"<time>{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S.%f}Z</time></trkpt>\n"
        for time, (lat, lon, height) in zip(fixes.times, fixes.geodetic, strict=True)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<gpx version="1.1" creator="test" xmlns="http://www.topografix.com/GPX/1/1">\n'
        f"<trk><name>Café</name><trkseg>\n{points}</trkseg></trk>\n</gpx>\n"
    )


def route(seconds, seed=0, speed=8.0, rate=2):
    """The times and level places of a vehicle that turns and changes its pace."""
    rng, times = np.random.default_rng(seed + 1000), np.arange(seconds * rate + 1) / rate
    turning, pace, _ = wander(rng, len(times), 1 / rate, 8).T
    steps = speed / rate * np.exp(0.3 * pace + 1j * np.cumsum(0.1 * turning / rate))
    return times, from_map(np.cumsum(steps) - steps[0], 0 * times)


def segment_along(centres, unit=0.1, heading=2.0, growth=0.0, veer=0.0):
    """As a tracker gives it, in its own unit and heading, which drift along it by `growth` and `veer` radians.

    Each fourth frame has a point beside it, which that frame and the next see.
    """
    along, steps = np.linspace(0, 1, len(centres)), np.diff(centres, axis=0, prepend=centres[:1])
    factors = unit * np.exp(growth * along + 1j * (heading + veer * along))
    moves = from_map(factors * on_map(steps), np.abs(factors) * steps[:, 1])
    yaws = np.angle(factors * on_map(np.gradient(centres, axis=0)))
    T = pose_from(Rotation.from_rotvec(yaws[:, None] * [0, 1, 0]).as_matrix(), np.cumsum(moves, axis=0))
    firsts = np.arange(0, len(T) - 1, 4)
    points = T[firsts, :3, 3] + np.abs(factors[firsts, None]) * (T[firsts, :3, :3] @ [15, -3, 10])
    frames, tracks = np.r_[firsts, firsts + 1], np.tile(np.arange(len(firsts)), 2)
    rays = np.einsum("nji,nj->ni", T[frames, :3, :3], points[tracks] - T[frames, :3, 3])
    seen = Observations.of(frames, tracks, rays / np.linalg.norm(rays, axis=1, keepdims=True))
    return Segment(np.arange(len(T)), T, points, np.zeros(points.shape, np.uint8), seen)


def tracked_of(times, *segments, camera=None, **keywords):
    frames, count = [FrameRecord(k, float(time), f"{k}.jpg") for k, time in enumerate(times)], len(times)
    camera, status = camera or Equirectangular(256, 128), [Status.KEYFRAME] * count
    return Tracked(camera, frames, status, np.zeros(count, int), np.zeros(count), list(segments), **keywords)
