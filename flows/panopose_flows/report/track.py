"""The report of `panopose track`. It starts fast: no torch, pandas or Matplotlib."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from panopose.geometry.rays import lengths
from panopose.stereo.fusion import Cloud
from panopose.tracking.result import Segment, Status, Tracked
from panopose_flows.report.drawing import WIDTH, Drawing, packed, paths_of
from panopose_flows.report.page import REPORT, publish, render_page
from panopose_flows.report.ranges import UNKNOWN, ColourScale, is_known, rgb
from panopose_storage.files import Location

SCRIPTS = ("orbit.js", "quality.js", "track.js")
DECK_GL = "pydeck/nbextension/static/index.js"
"""The bundle that pydeck puts into its own offline pages."""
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
    Status.UNPLACED: ("#e11d8f", "No other photo or frame confirms a place for it."),
}
"""The colour and meaning of what became of a frame. Where frames share a pixel, the later kind shows."""
PEOPLE, SKY = "#ff2d9b", "#00d5e6"
PICTURE_WIDTH = 1024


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
    out: Location, name: str, tracked: Tracked, verdict: str, cloud: Cloud | None = None, shown: Sequence[Shown] = ()
) -> None:
    """Write `report.html`. `cloud` is in the first segment's world; without one the tracked points are drawn."""
    walk = tracked.segments[0] if tracked.segments else Segment(np.zeros(0, int), np.zeros((0, 4, 4)))
    drawing = Drawing(tracked, cloud) if len(walk.frames) else None
    kinds, scale = _kinds(tracked), ColourScale.of(frame.range for frame in shown)
    counts, scripts = Counter(kinds), [_library(), _script()] if drawing else [_script()]
    page = render_page(
        "track.html",
        verdict,
        name=name,
        alarm=tracked.is_doubtful,
        tracked=tracked,
        walk=walk,
        noun="photo" if tracked.is_photo.all() else "frame",
        length=_length(tracked) if drawing else 0.0,
        sources=list(_sources(tracked)),
        others=list(_others(tracked)),
        inliers=_median(tracked.inliers[walk.frames]),
        error_deg=_median(tracked.error_deg[walk.frames]),
        legend=[(kind, colour, counts[kind]) for kind, (colour, _) in KINDS.items() if counts[kind]],
        gaps=list(_gaps(tracked, walk, kinds)),
        max_rows=MAX_ROWS,
        drawing=drawing,
        above_width=WIDTH,
        fused=bool(cloud),
        pictures=[_pictures(frame, scale or ColourScale(1, 2)) for frame in shown],
        colour_scale=scale,
        tints={
            "people": PEOPLE if any(frame.people is not None for frame in shown) else None,
            "sky": SKY if any(frame.sky is not None for frame in shown) else None,
            "unknown": UNKNOWN,
        },
        data={
            **(drawing.for_script() if drawing else {}),
            "names": list(map(tracked.name_of, range(len(tracked.frames)))),
            "inliers": packed(tracked.inliers),
            "errors": packed(tracked.error_deg),
            "sharpness": packed(np.array([frame.sharpness for frame in tracked.frames])),
            "kinds": list(map(list(KINDS).index, kinds)),
            "legend": [{"name": kind, "colour": colour} for kind, (colour, _) in KINDS.items()],
        },
        scripts=scripts,
        script_hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    )
    publish(out, {REPORT: page})


def _library() -> str:
    """Read without importing pydeck, and without the line that would have a browser's tools ask for a source map."""
    bundle = Path(str(distribution("pydeck").locate_file(DECK_GL))).read_text(encoding="utf-8")
    return bundle.removesuffix("\n").removesuffix("//# sourceMappingURL=index.js.map")


def _script() -> str:
    folder = files("panopose_flows.report") / "templates"
    return '"use strict";\n' + "".join((folder / name).read_text(encoding="utf-8") for name in SCRIPTS)


def _kinds(tracked: Tracked) -> list[str]:
    elsewhere = {place for segment in tracked.segments[1:] for place in segment.frames.tolist()}
    return [ELSEWHERE if place in elsewhere else status for place, status in enumerate(tracked.status)]


def _length(tracked: Tracked) -> float | None:
    """Of all sources' paths. None if there are only photos."""
    centres, paths = tracked.T_world_camera[:, :3, 3], paths_of(tracked).values()
    return float(sum(lengths(np.diff(centres[places], axis=0)).sum() for places in paths)) if paths else None


def _sources(tracked: Tracked) -> Iterator[dict[str, Any]]:
    parts = [tracked.by_source(segment.frames) for segment in tracked.segments]
    for source in tracked.sources:
        counts = {number: len(part[source.name]) for number, part in enumerate(parts, 1) if source.name in part}
        yield {"source": source, "parts": ", ".join(map(str, counts)), "posed": sum(counts.values())}


def _others(tracked: Tracked) -> Iterator[dict[str, Any]]:
    """A row for each source of each other part."""
    for number, segment in enumerate(tracked.segments[1:], start=2):
        for places in tracked.by_source(segment.frames).values():
            yield {"part": number, "frames": places, "points": len(segment.points)}


def _median(values: np.ndarray) -> float | None:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else None


def _gaps(tracked: Tracked, walk: Segment, kinds: list[str]) -> Iterator[dict[str, Any]]:
    """Runs of one source's frames that are not in the trajectory, for the same reason. Each photo is on its own."""
    posed, is_photo = set(walk.frames.tolist()), tracked.is_photo

    def key(place: int) -> tuple[str, int]:
        source = tracked.source_of(place)
        return kinds[place], place if is_photo[place] else source.places.start if source else 0

    for found, run in groupby(range(len(kinds)), lambda place: None if place in posed else key(place)):
        if found:
            names = list(map(tracked.name_of, run))
            yield {"first": names[0], "last": names[-1], "count": len(names), "why": KINDS[found[0]][1]}


def _pictures(frame: Shown, scale: ColourScale) -> dict[str, Any]:
    """The frame with its masks tinted and outlined, and its range."""
    image = frame.image.copy()
    for mask, colour in ((frame.sky, SKY), (frame.people, PEOPLE)):
        if mask is not None:
            edge = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
            image[mask] = 0.55 * image[mask] + 0.45 * rgb(colour)
            image[edge > 0] = rgb(colour)
    known = float(is_known(frame.range).mean())
    return {"name": frame.name, "image": _jpeg(image), "range": _jpeg(scale.coloured(frame.range)), "known": known}


def _jpeg(image: np.ndarray) -> str:
    if (factor := PICTURE_WIDTH / image.shape[1]) < 1:
        image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    options = [cv2.IMWRITE_JPEG_QUALITY, 85, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return "data:image/jpeg;base64," + packed(cv2.imencode(".jpg", image[..., ::-1], options)[1], "u1")
