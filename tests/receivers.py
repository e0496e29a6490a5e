"""Made-up GPS: fixes along a true path, with a receiver's faults, and the files that hold them."""

from datetime import UTC, datetime

import numpy as np
from scipy.signal import lfilter

from panopose.gps import Fixes
from panopose.gps.earth import to_geodetic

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
