"""A `Tracked` as one NumPy archive, so that tracking need not be repeated for another export or another run."""

import json
import zipfile
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import numpy as np

from panopose.geometry.camera import CAMERAS, Calibration, Pinhole, parameters
from panopose.tracking.observations import Observations
from panopose.tracking.result import FrameRecord, LensFit, Segment, Status, Tracked
from panopose_storage.files import Location, fetched, replacing

TRACKED = ".tracked.npz"
VERSION = 1
_SEGMENT_ARRAYS = ("frames", "T_world_camera", "points", "colours")


def save_tracked(path: Location, tracked: Tracked) -> None:
    header = {
        "version": VERSION,
        "camera": [tracked.camera.model, parameters(tracked.camera)],
        "frames": list(map(astuple, tracked.frames)),
        "status": tracked.status,
        "is_metric": tracked.is_metric,
        "network_unit": tracked.network_unit,
        "variant": tracked.variant,
        "lens": tracked.lens and asdict(tracked.lens),
        "segments": [
            (one.camera_height, one.unsure_metres, one.loops, one.guessed_scale, one.unexplained)
            for one in tracked.segments
        ],
        "costs": [one.costs for one in tracked.segments],
        "doubts": [(one.is_level, one.torn) for one in tracked.segments],
        "site": [(one.photos, one.pairs, one.origin) for one in tracked.segments],
    }
    arrays: dict[str, Any] = {"header": json.dumps(header, default=np.generic.item).encode()}
    arrays |= {"inliers": tracked.inliers, "error_deg": tracked.error_deg}
    arrays |= {} if tracked.ego_mask is None else {"rig_mask": tracked.ego_mask}
    for k, segment in enumerate(tracked.segments):
        arrays |= {f"{k}/{name}": getattr(segment, name) for name in _SEGMENT_ARRAYS}
        arrays |= {f"{k}/seen/{name}": array for name, array in vars(segment.observations).items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        np.savez(partial, **arrays)


def load_tracked(path: Location) -> Tracked | None:
    """None if there is no such file of this version. It can always be made again."""
    if not path.is_file():
        return None
    with fetched(path) as file:
        return _read(file) if zipfile.is_zipfile(file) else None


def _read(path: Path) -> Tracked | None:
    with np.load(path) as arrays:
        header = json.loads(arrays["header"].item())
        if header["version"] != VERSION:
            return None
        doubts = header.get("doubts", [(True, ())] * len(header["segments"]))
        photos, pairs, origins = zip(*header.get("site", [((), (), None)] * len(doubts)), ((), (), None), strict=True)
        segments = [
            Segment(
                **{name: arrays[f"{k}/{name}"] for name in _SEGMENT_ARRAYS},
                observations=Observations(*(arrays[f"{k}/seen/{name}"] for name in ("frame", "track", "ray"))),
                camera_height=height,
                unsure_metres=unsure,
                loops=tuple(map(tuple, loops)),
                guessed_scale=tuple(guessed),
                unexplained=tuple(unexplained),
                is_level=doubts[k][0],
                torn=tuple(doubts[k][1]),
                costs=tuple(header["costs"][k]) if "costs" in header else (),
                photos=tuple(photos[k]),
                pairs=tuple(map(tuple, pairs[k])),
                origin=origins[k] and tuple(origins[k]),
            )
            for k, (height, unsure, loops, guessed, unexplained) in enumerate(header["segments"])
        ]
        return Tracked(
            camera=CAMERAS[header["camera"][0]](**header["camera"][1]),
            frames=[FrameRecord(*record) for record in header["frames"]],
            status=list(map(Status, header["status"])),
            inliers=arrays["inliers"],
            error_deg=arrays["error_deg"],
            segments=segments,
            ego_mask=arrays.get("rig_mask"),
            is_metric=header["is_metric"],
            network_unit=header["network_unit"],
            variant=header["variant"],
            lens=_lens(**header["lens"]) if header.get("lens") else None,
        )


def _lens(camera: dict[str, Any], prior: dict[str, Any], calibration: str, focal_deviation: float) -> LensFit:
    return LensFit(Pinhole(**camera), Pinhole(**prior), Calibration(calibration), focal_deviation)
