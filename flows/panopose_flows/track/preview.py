"""What the report shows of the exports' work: the cloud, and a few frames. It is kept for the commands that follow."""

import json
import zipfile
from dataclasses import fields
from typing import Any

import numpy as np

from panopose.stereo.fusion import Cloud
from panopose.tracking.result import Tracked
from panopose_flows.report.drawing import MAX_FUSED
from panopose_flows.report.track import PICTURE_WIDTH, Shown
from panopose_storage.exports import Scene
from panopose_storage.exports.dense import PEOPLE, SKY
from panopose_storage.exports.dense.kept import KEPT, poses_digest
from panopose_storage.exports.together import Wanted
from panopose_storage.files import Location, fetched, replacing, stamps
from panopose_storage.sources.record import resize_image, resize_mask, resize_range

PREVIEW = "preview.npz"
FRAMES = 6


def wanted_for_preview(out: Location, scene: Scene, by_exports: Wanted) -> Wanted:
    """The images that `keep_preview` will ask for."""
    if not (by_exports.ranges or by_exports.labels):
        return Wanted()
    places = _spread(scene.dense.finished(after=by_exports.ranges))
    return Wanted(images=frozenset(places if places and _header(_read(out)) != _header_for(scene, places) else ()))


def keep_preview(out: Location, scene: Scene) -> None:
    """From the frames whose range is there already. An earlier cloud stays until another is fused."""
    if not (places := _spread(scene.dense.finished())):
        return
    before, header = _read(out), _header_for(scene, places)
    arrays = before if _header(before).get("poses") == header["poses"] else {}
    if _header(before) != header:
        arrays = {name: array for name, array in arrays.items() if name.startswith("cloud/")} | _frames(scene, places)
    elif not scene.fused:
        return
    for cloud in scene.fused:
        arrays |= {f"cloud/{name}": array for name, array in vars(cloud.thinned(MAX_FUSED)).items()}
    arrays["header"] = json.dumps(header)
    with replacing(out / KEPT / PREVIEW) as partial:
        np.savez(partial, **arrays)


def _spread(places: list[int]) -> list[int]:
    return sorted({places[(2 * k + 1) * len(places) // (2 * FRAMES)] for k in range(FRAMES)}) if places else []


def _header(arrays: dict[str, Any]) -> dict[str, Any]:
    return json.loads(arrays["header"].item()) if arrays else {}


def _header_for(scene: Scene, places: list[int]) -> dict[str, Any]:
    return {"key": scene.dense.key, "places": places, "poses": poses_digest(scene.segment)}


def _frames(scene: Scene, places: list[int]) -> dict[str, np.ndarray]:
    camera, arrays = scene.depth_camera.resized(min(scene.depth_camera.width, PICTURE_WIDTH)), dict[str, np.ndarray]()
    for place, image, found in scene.ranges(places):
        arrays |= {f"{place}/image": resize_image(image, camera), f"{place}/range": resize_range(found.range, camera)}
    for place, labels in zip(places, scene.dense.labels(places), strict=True):
        if labels is not None:
            arrays[f"{place}/labels"] = resize_range(labels, camera)
    return arrays


def load_preview(out: Location, tracked: Tracked) -> tuple[Cloud | None, list[Shown]]:
    arrays = _read(out)
    if (header := _header(arrays)).get("poses") != poses_digest(tracked.segments[0]):
        return None, []

    def shown(place: int) -> Shown:
        labels, masks = arrays.get(f"{place}/labels"), list[np.ndarray]()
        if labels is not None:
            masks = [labels == PEOPLE, labels == SKY]
            if (ego_mask := tracked.ego_mask_of(place)) is not None:
                masks[0] |= ~resize_mask(ego_mask, tracked.camera.resized(*labels.shape[::-1]))
        return Shown(tracked.name_of(place), arrays[f"{place}/image"], arrays[f"{place}/range"], *masks)

    cloud = None
    if len(arrays.get("cloud/points", ())):
        cloud = Cloud(**{one.name: arrays[f"cloud/{one.name}"] for one in fields(Cloud)})
    return cloud, list(map(shown, header["places"]))


def preview_stamp(out: Location) -> str | None:
    return stamps(out / KEPT, [PREVIEW]).get(PREVIEW)


def _read(out: Location) -> dict[str, Any]:
    """Nothing, if it is missing or damaged."""
    if not (path := out / KEPT / PREVIEW).is_file():
        return {}
    with fetched(path) as file:
        if not zipfile.is_zipfile(file):
            return {}
        with np.load(file) as arrays:
            return dict(arrays)
