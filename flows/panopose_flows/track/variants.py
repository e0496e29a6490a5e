"""`track --variant`: a drive as a method tracks it on its own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from panopose.errors import PanoPoseError
from panopose.frames.motion import MotionMeter
from panopose.frames.picture import Picture
from panopose.inference.model import PRE_TRAINED, Model
from panopose.methods import METHODS, variants_of
from panopose.methods.method import Variant
from panopose.sync import METHODS as SYNC_METHODS
from panopose.tracking.result import FrameRecord, Segment, Tracked
from panopose_flows.runtime.models import load_model
from panopose_flows.track.clip import Clip
from panopose_storage.files import Location, to_path


def model_file(run: str, variant: str, sync: str) -> Location:
    """The networks that a variant uses."""
    known = [name for method in METHODS for name in _named(method)]
    if variant not in known:
        raise PanoPoseError(f"--variant {variant}: there is no such variant. Choose from {', '.join(known)}.")
    if sync not in SYNC_METHODS:
        raise PanoPoseError(f"--set sync={sync}: there is no such method. Choose from {', '.join(SYNC_METHODS)}.")
    if variant not in _named(method := load_model(run).config.method):
        able = " or ".join(other for other in METHODS if variant in _named(other))
        raise PanoPoseError(
            f"{run}: on a drive, --variant and --network-only need a run of {able}, and this is {method}. "
            "Leave them out, and it guides the tracker."
        )
    if _named(method)[variant].fine_tuned:
        return to_path(run)
    if not (path := to_path(run) / PRE_TRAINED).exists():
        raise PanoPoseError(
            f"{path}: --variant {variant} needs it. Name the folder of a run with both stages of {method}."
        )
    return path


def _named(method: str) -> dict[str, Variant]:
    return {one.name: one for one in variants_of(method).values() if one.name}


def track_variant(clip: Clip, model: Model, variant: str, camera_height: float) -> Tracked:
    chosen = replace(_named(model.config.method)[variant], sync=clip.settings.sync)
    meter, records, cuts = MotionMeter(clip.camera), list[FrameRecord](), list[int]()

    def pictures() -> Iterator[Picture]:
        previous = None
        for record, picture in clip.frames():
            view = meter.view(picture.image, picture.mask)
            if previous and meter.between(previous, view).is_cut:
                cuts.append(len(records))
            previous = view
            records.append(record)
            yield picture

    [found] = model.method.odometry(pictures(), clip.camera, camera_height, [chosen])
    if not np.isfinite(found.T_world_camera).all():
        raise PanoPoseError(f"{clip.sequence.location}: the model gives NaN on it. Use another --model.")
    unfitted = (1 + np.flatnonzero(found.inliers[1:] == 0)).tolist() if chosen.fits else []
    unexplained = tuple(sorted({*cuts, *unfitted}))
    segment = Segment(
        np.arange(len(records)), found.T_world_camera, camera_height=camera_height, unexplained=unexplained
    )
    tracked = Tracked.by_network(clip.camera, records, segment)
    return replace(tracked, inliers=found.inliers, is_metric=True, variant=variant)
