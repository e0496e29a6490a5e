"""The parts that GPS placed, for a map (RFC 7946)."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from panopose.errors import PanoPoseError
from panopose.gps import geodetic
from panopose_storage.exports.scene import Scene, Show

_DECIMALS = 8
"""Of a degree: a millimetre."""


def export_geojson(scene: Scene, folder: Path, show: Show) -> None:
    """Positions have no altitude, since the format's is above the ellipsoid, and a receiver's may not be."""
    features = []
    for number, part in enumerate(scene.parts, start=1):
        if (segment := part.segment).origin is None:
            continue
        positions = geodetic(segment)[:, 1::-1].round(_DECIMALS)
        for name, places in part.tracked.by_source(segment.frames).items():
            about = {"source": name or PurePosixPath(scene.sequence.location).name, "part": number}
            rows = np.searchsorted(segment.frames, places)
            is_point = np.isin(places, segment.photos) | (len(places) < 2)
            for place, row in zip(places[is_point], rows[is_point], strict=True):
                frame = part.tracked.frames[place]
                features.append(_feature("Point", positions[row].tolist(), about | {"name": frame.name}))
            if not is_point.all():
                lines = _cut_at_date_line(positions[rows[~is_point]])
                kind, coordinates = ("MultiLineString", lines) if lines[1:] else ("LineString", lines[0])
                features.append(_feature(kind, coordinates, about))
    if not features:
        raise PanoPoseError(
            f"{scene.sequence.location}: --export geojson needs a part that GPS has placed, and there is none. "
            "Give --gps with a GPX file of the footage, or photos with GPS in their EXIF."
        )
    (folder / "path.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}) + "\n")
    show(1, 1)


def _feature(kind: str, coordinates: list[Any], properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "Feature", "properties": properties, "geometry": {"type": kind, "coordinates": coordinates}}


def _cut_at_date_line(positions: np.ndarray) -> list[list[list[float]]]:
    """Or a map would draw the step across it around the whole Earth."""
    crossings = np.flatnonzero(np.abs(np.diff(positions[:, 0])) > 180) + 1
    lines = [line.tolist() for line in np.split(positions, crossings)]
    for k, crossing in enumerate(crossings):
        (before, south), (after, north) = positions[crossing - 1 : crossing + 1].tolist()
        edge, share = float(np.copysign(180, before)), (180 - abs(before)) / max(360 - abs(before - after), 1e-12)
        latitude = round(south + share * (north - south), _DECIMALS)
        lines[k].append([edge, latitude])
        lines[k + 1].insert(0, [-edge, latitude])
    return lines
