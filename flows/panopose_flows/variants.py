"""`track --variant`: a drive as the ground-relative paper tracks it."""

from collections.abc import Iterator

import numpy as np

from panopose.errors import PanoPoseError
from panopose.frames.motion import MotionMeter
from panopose.frames.picture import Picture
from panopose.geometry.camera import Pinhole
from panopose.inference.model import PRE_TRAINED, Model
from panopose.inference.odometry import VARIANTS, estimate_pairs, fitter_for, trajectory
from panopose.sync import METHODS
from panopose.tracking.result import FrameRecord, Segment, Status, Tracked
from panopose_flows.runtime.models import load_model
from panopose_flows.track.clip import Clip
from panopose_storage.files import Location, to_path


def model_file(run: str, variant: str, sync: str) -> Location:
    """The networks that a variant uses."""
    if variant not in VARIANTS:
        raise PanoPoseError(f"--variant {variant}: there is no such variant. Choose from {', '.join(VARIANTS)}.")
    if sync not in METHODS:
        raise PanoPoseError(f"--set sync={sync}: there is no such method. Choose from {', '.join(METHODS)}.")
    if (method := load_model(run).config.method) != "ground":
        raise PanoPoseError(
            f"{run}: on a drive, --variant and --network-only need a run of ground, and this is {method}. "
            "Leave them out, and it guides the tracker."
        )
    if VARIANTS[variant].fine_tuned:
        return to_path(run)
    if not (path := to_path(run) / PRE_TRAINED).exists():
        raise PanoPoseError(
            f"{path}: --variant {variant} needs it. Name the folder of a run with both stages of ground."
        )
    return path


def track_variant(clip: Clip, model: Model, variant: str, camera_height: float) -> Tracked:
    camera, records, fits = clip.camera, list[FrameRecord](), VARIANTS[variant].fits
    assert isinstance(camera, Pinhole)
    meter, cuts = MotionMeter(camera), list[int]()

    def pictures() -> Iterator[Picture]:
        previous = None
        for record, picture in clip.frames():
            view = meter.view(picture.image, picture.mask)
            if previous and meter.between(previous, view).is_cut:
                cuts.append(len(records))
            previous = view
            records.append(record)
            yield picture

    pairs = list(estimate_pairs(model, pictures(), camera, fitter_for(model, camera) if fits else None))
    T_world_camera = trajectory(pairs, camera_height, clip.settings.sync)
    if not np.isfinite(T_world_camera).all():
        raise PanoPoseError(f"{clip.sequence.location}: the model gives NaN on it. Use another --model.")
    inliers = np.array([0, *(pair.inliers for pair in pairs if pair.second - pair.first == 1)])
    unfitted = (1 + np.flatnonzero(inliers[1:] == 0)).tolist() if fits else []
    return Tracked(
        camera=camera,
        frames=records,
        status=[Status.NETWORK] * len(records),
        inliers=inliers,
        error_deg=np.full(len(records), np.nan),
        segments=[
            Segment(
                np.arange(len(records)),
                T_world_camera,
                camera_height=camera_height,
                unexplained=tuple(sorted({*cuts, *unfitted})),
            )
        ],
        is_metric=True,
        network_unit=1.0,
        variant=variant,
    )
