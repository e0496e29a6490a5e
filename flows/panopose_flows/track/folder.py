"""What the `--out` of `track` keeps of each clip, and which other commands may use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from panopose.settings import TrackSettings
from panopose_flows.report.page import REPORT
from panopose_flows.track.chaining import STEPS
from panopose_flows.track.clip import Clip
from panopose_flows.track.plan import TrackPlan
from panopose_storage.exports import EXPORTS
from panopose_storage.exports.dataset.images import IMAGES, MASKS
from panopose_storage.exports.dense.kept import KEPT
from panopose_storage.files import Location, digest
from panopose_storage.runs.folder import OutputFolder, check_spared, read_record
from panopose_storage.runs.ledger import ListedFolder, written_results
from panopose_storage.tracked import TRACKED

TRAJECTORY, POSES, PARTS, TRAJECTORIES = "trajectory.txt", "poses.csv", "parts", "trajectories"
CLIPS = ".clips"
_OF_EXPORTS = {"depth_width"}
"""Settings on which the poses do not depend."""


@dataclass(frozen=True)
class TrackFolder:
    plan: TrackPlan
    founder: Clip | None
    """The clip with which the folder began, if it began with one alone. It is recorded as 0.1.0 did."""

    def file_of(self, clip: Clip) -> Location:
        """Where its own result is kept. 0.1.0 took a tour for a sequence, so a tour's is never that of the founder."""
        if clip is self.founder and not clip.is_tour:
            return self.plan.out / TRACKED
        return self.plan.out / CLIPS / f"{digest(clip.key, clip.is_tour)}.npz"

    def record(self, clips: list[Clip], has_gps: bool) -> None:
        """What has results. From now on, leaving any of it out needs `--overwrite`."""
        self.output(clips, has_gps).save_record()

    def output(self, clips: list[Clip], has_gps: bool) -> OutputFolder:
        plan, out = self.plan, self.plan.out
        first = next((clip for clip in clips if clip is self.founder), None)
        others = {clip.sequence.location: clip.key for clip in clips if clip is not first}
        added = {"sources": others} if others else {}
        inputs = {"source": first and first.sequence.location, "footage": first and first.sequence.fingerprint()}
        record = plan.clip.settings.model_dump(exclude=_OF_EXPORTS) | {
            "camera_height": first.camera_height if first else plan.request.camera_height,
            "variant": plan.variant,
            "network_only": plan.request.network_only,
            "frames": first and [first.start, first.stop],
            "inputs": inputs | {"model": plan.model and plan.model.digest()} | added,
            **({"gps": "given"} if has_gps else {}),
        }
        listed = (pattern for name in (PARTS, TRAJECTORIES, *EXPORTS) for pattern in ListedFolder(out / name).patterns)
        poses = written_results(out) & {POSES}  # 0.1.0 wrote none, so one may be the user's
        results = (REPORT, TRAJECTORY, *poses, *listed, STEPS, TRACKED, CLIPS, KEPT)
        # As defaults, the sources that the saved record lacks make no difference.
        defaults = TrackSettings().model_dump(exclude=_OF_EXPORTS) | {"inputs": added}
        return OutputFolder(out, "track", record, results, plan.request.overwrite, defaults, plan.inputs)


@contextmanager
def claim_folder(plan: TrackPlan) -> Iterator[TrackFolder]:
    """Hold `--out`, unless its results came from other footage or settings, or an input would be replaced."""
    with_images = [plan.out / name for name in plan.exports if EXPORTS[name].has_images]
    check_spared(plan.inputs, [export / kind for export in with_images for kind in (IMAGES, MASKS)], plan.out)
    saved = {} if plan.request.overwrite else read_record(plan.out) or {}
    folder = TrackFolder(plan, _founder(plan, saved.get("inputs", {})))
    with folder.output(plan.clips, "gps" in saved and bool(plan.request.gps)).claim():
        yield folder


def _founder(plan: TrackPlan, inputs: dict[str, Any]) -> Clip | None:
    for clip in plan.clips:
        if clip.sequence.location == inputs.get("source"):
            return clip
    return None if plan.is_several or plan.clip.sequence.location in inputs.get("sources", ()) else plan.clip
