"""The report of `panopose track`. It starts fast: no torch, pandas or Matplotlib."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby
from typing import Any

import numpy as np

from panopose.tracking.result import Segment, Status, Tracked
from panopose_flows.report.page import REPORT, publish, render_page
from panopose_storage.files import Location

SCRIPTS = ("view.js", "quality.js", "track.js")
MAX_ROWS = 200
ELSEWHERE = "other segment"
KINDS = {
    Status.KEYFRAME: ("#2563eb", "A keyframe."),
    Status.RESECTED: ("#a9c4f7", "Posed from the keyframes' points."),
    Status.NETWORK: ("#8b5cf6", "Posed by the network alone."),
    ELSEWHERE: ("#d97706", "Posed in another segment, which nothing ties to this one."),
    Status.BLANK: ("#475467", "The image shows next to nothing."),
    Status.EDIT: ("#98a2b3", "A title card, a still picture or a fade."),
    Status.LOST: ("#c0262d", "Too little in common with the other frames."),
}
"""The colour and meaning of what became of a frame. Where frames share a pixel, the later kind shows."""
MAX_POINTS = 100_000
FRAMING_POINTS, FRAMING_CAMERAS = 2000, 100
NEAR = 2.5
"""Times the points' median distance from the path. Those beyond are drawn, but have no say in the framing."""


@dataclass(frozen=True)
class Shown:
    """A frame that the report shows with its range and masks. The arrays are of one size."""

    name: str
    image: np.ndarray
    """RGB, uint8 (h, w, 3)."""
    range: np.ndarray
    """In the trajectory's unit, and 0 where it is unknown, (h, w)."""
    people: np.ndarray | None = None
    """True on people and on what carries the camera, (h, w). None if nothing looked for them."""
    sky: np.ndarray | None = None
    """True on the sky, (h, w). None if nothing looked for it."""


def publish_track_report(
    out: Location, name: str, tracked: Tracked, verdict: str, cloud: Any | None = None, shown: Sequence[Shown] = ()
) -> None:
    """Write `report.html`."""
    walk = tracked.segments[0] if tracked.segments else Segment(np.zeros(0, int), np.zeros((0, 4, 4)))
    kinds, script = _kinds(tracked), _script()
    counts = Counter(kinds)
    page = render_page(
        "track.html",
        verdict,
        name=name,
        alarm=tracked.is_doubtful,
        tracked=tracked,
        walk=walk,
        length=float(np.linalg.norm(np.diff(walk.T_world_camera[:, :3, 3], axis=0), axis=1).sum()),
        inliers=_median(tracked.inliers[walk.frames]),
        error_deg=_median(tracked.error_deg[walk.frames]),
        legend=[(kind, colour, counts[kind]) for kind, (colour, _) in KINDS.items() if counts[kind]],
        gaps=list(_gaps(tracked, walk, kinds)),
        max_rows=MAX_ROWS,
        data={
            **_drawing(tracked, walk),
            "kinds": list(map(list(KINDS).index, kinds)),
            "legend": [{"name": kind, "colour": colour} for kind, (colour, _) in KINDS.items()],
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    publish(out, {REPORT: page})


def _script() -> str:
    folder = files("panopose_flows.report") / "templates"
    return '"use strict";\n' + "".join((folder / name).read_text(encoding="utf-8") for name in SCRIPTS)


def _kinds(tracked: Tracked) -> list[str]:
    elsewhere = {place for segment in tracked.segments[1:] for place in segment.frames.tolist()}
    return [ELSEWHERE if place in elsewhere else status for place, status in enumerate(tracked.status)]


def _median(values: np.ndarray) -> float | None:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else None


def _gaps(tracked: Tracked, walk: Segment, kinds: list[str]) -> Iterator[dict[str, Any]]:
    """Runs of frames that are not in the trajectory, for the same reason."""
    posed = set(walk.frames.tolist())
    for kind, run in groupby(range(len(kinds)), lambda place: None if place in posed else kinds[place]):
        if kind:
            frames = [tracked.frames[place] for place in run]
            yield {"first": frames[0].name, "last": frames[-1].name, "count": len(frames), "why": KINDS[kind][1]}


def _drawing(tracked: Tracked, walk: Segment) -> dict[str, Any]:
    """What the script draws, in a world turned so that the path runs along x, with the part worth seeing centred."""
    rows = _some(len(walk.points), MAX_POINTS)
    R_page_world = _along_path(walk.T_world_camera[:, :3, 3])
    T_world_camera, points = tracked.T_world_camera, walk.points[rows] @ R_page_world.T
    centres, forwards = T_world_camera[:, :3, 3] @ R_page_world.T, T_world_camera[:, :3, 2] @ R_page_world.T
    low, high = _bounds(centres[walk.frames], points)
    middle = (low + high) / 2
    return {
        "names": [frame.name for frame in tracked.frames],
        "inliers": _packed(tracked.inliers),
        "errors": _packed(tracked.error_deg),
        "sharpness": _packed(np.array([frame.sharpness for frame in tracked.frames])),
        "centres": _packed(centres - middle),
        "forwards": _packed(forwards),
        "points": _packed(points - middle),
        "colours": _packed(walk.colours[rows], "u1"),
        "extent": ((high - low) / 2).tolist(),
        "loops": np.array(walk.loops, int).tolist(),
        "guessed": np.array(walk.guessed_scale, int).tolist(),
        "unit": " m" if tracked.is_metric else "",
    }


def _some(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _along_path(centres: np.ndarray) -> np.ndarray:
    """A turn about the vertical."""
    if len(centres) < 2:
        return np.eye(3)
    flat = centres[:, ::2] - centres[:, ::2].mean(axis=0)
    longest = np.linalg.eigh(flat.T @ flat)[1][:, -1]
    x, z = longest if (flat[-1] - flat[0]) @ longest >= 0 else -longest
    return np.array([[x, 0, z], [0, 1, 0], [-z, 0, x]])


def _bounds(centres: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a box around the whole path and most of the points near it."""
    corners = [*centres] if len(centres) else [np.zeros(3)]
    if len(points):
        points, cameras = points[_some(len(points), FRAMING_POINTS)], centres[_some(len(centres), FRAMING_CAMERAS)]
        distances = np.linalg.norm(points[:, None] - cameras, axis=-1).min(axis=1)
        corners += [*np.percentile(points[distances <= NEAR * np.median(distances)], [1, 99], axis=0)]
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    margin = 0.03 * (high - low).max() or 1
    return low - margin, high + margin


def _packed(values: np.ndarray, dtype: str = "<f4") -> str:
    """A third of JSON's size, and it can hold NaN."""
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
