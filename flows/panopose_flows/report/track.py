"""The report of `panopose track`. It starts fast: no torch and no Matplotlib."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from itertools import groupby
from typing import Any

import numpy as np

from panopose.tracking.result import Segment, Status, Tracked
from panopose_flows.report.page import REPORT, publish, render_page
from panopose_flows.report.track_drawing import drawing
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


def publish_track_report(out: Location, name: str, tracked: Tracked, verdict: str) -> None:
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
            **drawing(tracked, walk),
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
