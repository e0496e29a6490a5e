"""Compute a frozen backbone's features once, for the frames that training draws from."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from panopose.geometry.camera import Pinhole
from panopose.geometry.image import zoomed
from panopose.networks.dinov2 import Backbone
from panopose.training.batch import image_tensor
from panopose.training.stage import Stage
from panopose.training.windows import WindowSpec
from panopose_flows.stages.fan_out import Piece, fan_out
from panopose_flows.stages.fit import Job
from panopose_storage.store import StoredSequence
from panopose_storage.store.training.features import Features
from panopose_storage.store.training.sampling import in_view
from panopose_storage.store.training.thinning import excerpts

BATCH_FRAMES = 16


def features(job: Job, stages: Iterable[Stage], gpus: int) -> None:
    """Those that are missing, for the stages whose windows come with features."""
    for spec in dict.fromkeys(stage.windows for stage in stages if stage.steps and stage.windows.features):
        assert not spec.singles, "features are of sequences"
        extractor = _Extractor(backbone_of(spec), spec)
        kept = job.features(extractor.backbone, spec.width, spec.zooms)  # it loads the weights for the actors
        drawn = excerpts(job.store, "train", spec.most_frames) + excerpts(job.store, "validation", spec.most_frames)
        kept.check_room(len(missing := kept.missing(drawn)), len(spec.zooms) or 1)
        batches = (missing[first : first + BATCH_FRAMES] for first in range(0, len(missing), BATCH_FRAMES))
        pieces = [Piece(len(batch), partial(extractor.write, kept, batch)) for batch in batches]
        for _ in fan_out("Computing features", pieces, [extractor], gpus):
            pass


def backbone_of(spec: WindowSpec) -> Backbone:
    return Backbone(wraps=not isinstance(spec.camera, Pinhole))


@dataclass
class _Extractor:
    backbone: Backbone
    spec: WindowSpec
    device: str = "cpu"

    def to(self, device: str) -> None:
        self.device = device

    def write(self, kept: Features, frames: list[tuple[StoredSequence, int]]) -> None:
        """Where they are computed, since one driver could not write what many GPUs give."""
        camera = self.spec.camera or frames[0][0].camera.resized(self.spec.width)
        images = np.stack([in_view(sequence, index, camera)[0] for sequence, index in frames])
        views = [seen := image_tensor(images, torch.device(self.device))]
        if isinstance(camera, Pinhole):
            views = [zoomed(seen, zoom, camera) for zoom in self.spec.zooms] or views
        found = torch.cat(list(map(self.backbone, views)), dim=1).cpu().numpy()
        for (sequence, index), one in zip(frames, found, strict=True):
            kept.write(sequence, index, np.ascontiguousarray(one))
