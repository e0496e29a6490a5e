"""Sources to a store, in parallel on Ray."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import ray
from ray.exceptions import RayTaskError

from panopose.errors import MissingWeights, PanoPoseError, StorageError
from panopose.evaluation.pose_check import Finding
from panopose.frames.motion import Motion
from panopose.frames.picture import Picture
from panopose.geometry.camera import Calibration, Camera
from panopose.memory import keep_freed_memory
from panopose.settings import DataSettings, TrackSettings
from panopose.tracking.guide import SiteNetwork
from panopose.tracking.result import FrameRecord, LensFit, Tracked
from panopose.tracking.verdict import lens_sentence
from panopose_flows.runtime.terminal import console, progress_bar
from panopose_storage.calibrating import Calibrated, check_shown, surest_lens
from panopose_storage.files import to_path
from panopose_storage.remote.locks import locked
from panopose_storage.runs.folder import output_path
from panopose_storage.sources import Sequence
from panopose_storage.sources.picking import frames_at
from panopose_storage.store import Store, StoredSequence, tour, truth, update
from panopose_storage.store.draft import Draft, Written
from panopose_storage.store.intake import Intake, check_fits, take_in
from panopose_storage.store.listed import check_scorable
from panopose_storage.store.manifest import MaskKind, Summary

Progress = Callable[[int, int], None]
"""Is told how many source frames are decoded, and how many there are to decode."""
_JOINING_COST = 4
"""A photo takes about as long as so many frames of the other passes."""


def store_footage(intake: Intake, out: str, settings: DataSettings) -> Store:
    """Add the footage to the store at `out`, which is made if need be. Ray must be running.

    A lone source that is a store already is not written to: a camera height then holds for the returned object only.
    """
    with nullcontext() if intake.lone_store else holding(out), progress_bar("Storing frames") as show:
        store = _stored(intake, out, settings, show)
    for _, reason in store.unused:
        console.print(f"Skipped {reason}")
    return store


def build_store(
    sources: list[str],
    out: str,
    settings: DataSettings,
    test: list[str] | None = None,
    singles: str | None = None,
    progress: Progress | None = None,
) -> Store:
    """`store_footage` for a caller that has no plan, and a folder of its own."""
    return _stored(take_in(sources, test, singles, *settings.reading), out, settings, progress)


def _stored(intake: Intake, out: str, settings: DataSettings, progress: Progress | None) -> Store:
    intake = replace(intake, skipped=list(intake.skipped))  # a second attempt starts from the same record
    truth.check_rules(intake, settings.pose_convention)
    for note in intake.notes:
        console.print(note)
    if intake.lone_store:
        check_scorable(intake.lists, intake.lone_store.held_out)
        _check_poses(list(intake.sequences.values()), intake, settings)
        return intake.lone_store.at_height(settings.camera_height)
    with update.writing(to_path(out)):
        store = update.open_or_create(to_path(out))
        check_fits(intake, store)
        for location in sorted(intake.test):
            update.check_test_is_unseen(location, store.manifest.claims.get(location, []))
        drafts = [Draft(store.path, sequence, settings) for sequence in intake.sequences.values()]
        drafts += [Draft(store.path, unrelated, settings, is_singles=True) for unrelated in intake.singles.values()]
        finished = _with_tours_joined([(draft, _finished(draft)) for draft in drafts], intake)
        finished = _with_lenses(finished)
        unchecked = [draft for draft, summary in finished if not (summary and summary.pose_convention)]
        _check_poses([draft.source for draft in unchecked if not draft.is_singles], intake, settings)
        written = _write([draft for draft, summary in finished if summary is None], intake, progress)
        summaries = [(draft, one) for draft, summary in finished if (one := summary or written.get(draft.group))]
        store = update.commit(
            store,
            intake,
            [summary.at_height(draft.camera_height) for draft, summary in summaries if not draft.is_singles],
            [summary for draft, summary in summaries if draft.is_singles],
            settings,
        )
        update.prune(store, keep={summary.group for _, summary in summaries})
    return store


def _with_lenses(drafts: list[tuple[Draft, Summary | None]]) -> list[tuple[Draft, Summary | None]]:
    """Clips of one size and with the same intrinsics are one camera's. Those that are stored keep what they have."""
    cameras, lenses = dict[Camera, list[tuple[Sequence, Summary | None]]](), dict[str, LensFit]()
    for draft, summary in drafts:
        if draft.source.calibration != Calibration.FIXED:
            cameras.setdefault(draft.source.camera, []).append((draft.source, summary))
    for camera, clips in cameras.items():
        new = [(clip, range(clip.length)) for clip, summary in clips if summary is None]
        known = (summary.lens for _, summary in clips if summary)
        if lens := surest_lens(new, TrackSettings().width, known, console.print):
            check_shown(lens, clips[0][0].location)
            console.print(f"{clips[0][0].name}: " * (len(cameras) > 1) + lens_sentence(lens, camera.width))
            if lens.is_doubtful:
                console.print("Lengths may be off by as much. Include a corner, or give the true --intrinsics.")
            lenses |= {clip.location: lens for clip, _ in new}
    return [
        (replace(draft, source=Calibrated(draft.source, lens)), None)
        if (lens := lenses.get(draft.source.location))
        else (draft, summary)
        for draft, summary in drafts
    ]


def _with_tours_joined(
    drafts: list[tuple[Draft, Summary | None]], intake: Intake
) -> list[tuple[Draft, Summary | None]]:
    """Those that are stored have been. A tour that fails is skipped, as a clip is."""
    asked = {
        place: _needs_joining.remote(draft.source)
        for place, (draft, summary) in enumerate(drafts)
        if summary is None and not draft.is_singles and not draft.source.is_video
    }
    places, kept = [place for place, task in asked.items() if ray.get(task)], dict(enumerate(drafts))
    for index, outcome in _joined([drafts[place][0].source for place in places]):
        draft = drafts[place := places[index]][0]
        if isinstance(outcome, PanoPoseError):
            _skip(kept.pop(place)[0], outcome, intake)
        else:
            kept[place] = replace(draft, source=outcome), None
    return list(kept.values())


def _joined(tours: list[Sequence]) -> Iterator[tuple[int, Sequence | PanoPoseError]]:
    """Always with the base model, so that a store does not depend on the run that made it."""
    if not tours:
        return
    from panopose.inference.model import site_network  # the workers that write frames need not wait for torch
    from panopose_flows.stages.fan_out import Piece, fan_out

    try:
        (network := site_network(None)).method.load_files()
    except MissingWeights as error:
        why = "these are photos in no order, and joining them needs DINOv2."
        raise MissingWeights(f"{tours[0].location}: {why} {error}") from None
    pieces = [Piece(_JOINING_COST * one.length, partial(_in_walks, one, network)) for one in tours]
    yield from fan_out("Joining tours", pieces, [network.method], gpus=0)


def _in_walks(photos: Sequence, network: SiteNetwork) -> Sequence | PanoPoseError:
    from panopose.site.join import join_site  # nor for numba

    camera = photos.camera.resized(tour.joined_width(photos))
    records = [FrameRecord(index, index, name) for index, name in enumerate(photos.names())]

    def pictures(places: list[int]) -> Iterator[Picture]:
        return (Picture(frame.image, frame.mask) for frame in frames_at(photos, camera.width, places))

    try:
        return tour.in_walks(photos, join_site(Tracked.of_photos(camera, records), pictures, network, None))
    except PanoPoseError as error:
        return error


def _skip(draft: Draft, error: PanoPoseError, intake: Intake) -> None:
    """A clip that fails is listed as skipped, unless it was the last that its source had."""
    left = {source: [at for at in own if at != draft.source.location] for source, own in intake.by_source.items()}
    if draft.is_singles or not all(left.values()):
        raise error
    intake.by_source = left
    intake.skipped.append((draft.source.name, str(error)))


def _check_poses(sequences: list[Sequence], intake: Intake, settings: DataSettings) -> None:
    """Before any frame is written, so that a mismatch costs seconds."""
    setting = settings.pose_convention
    tasks = {one.location: _examine.remote(one, setting) for one in sequences if truth.needs_check(one)}
    truth.stop_on_mismatch({location: ray.get(task) for location, task in tasks.items()}, intake, setting)


def _finished(draft: Draft) -> Summary | None:
    if isinstance(draft.source, StoredSequence) and draft.source.store == draft.store:
        return draft.source.summary
    return draft.sealed()


def _write(drafts: list[Draft], intake: Intake, progress: Progress | None) -> dict[str, Summary]:
    summaries: dict[str, Summary] = {}
    with closing(_outcomes(drafts, progress)) as outcomes:
        for draft, outcome in outcomes:
            if isinstance(outcome, Summary):
                summaries[draft.group] = outcome
            else:
                _skip(draft, outcome, intake)
    intake.skipped.sort()
    return summaries


def _outcomes(drafts: list[Draft], progress: Progress | None) -> Generator[tuple[Draft, Summary | PanoPoseError]]:
    """Few sequences are under way at a time, so that an interruption leaves most of the work finished."""
    total = sum(draft.source.length for draft in drafts)
    tally = _Tally.remote() if progress and drafts else None  # type: ignore[attr-defined]
    waiting, running = drafts[::-1], list[_Job]()
    try:
        while waiting or running:
            while waiting and len(running) <= ray.cluster_resources().get("CPU", 0):
                running.append(_Job(waiting.pop(), tally))
                running[-1].start()
            ray.wait([job.tasks[-1] for job in running], timeout=0.25)
            for job in list(running):
                if outcome := job.outcome():
                    running.remove(job)
                    yield job.draft, outcome
            if progress and tally:
                progress(min(ray.get(tally.add.remote(0)), total) if waiting or running else total, total)
    finally:
        for job in running:
            job.abandon()


class _Job:
    """The unfinished tasks that write one sequence. The last depends on all the others."""

    def __init__(self, draft: Draft, tally: Any) -> None:
        self.draft, self._tally = draft, tally
        self.tasks: list[ray.ObjectRef] = []
        self._stages: list[list[ray.ObjectRef]] = []

    def start(self) -> None:
        self.draft.create()
        draft, parts = ray.put(self.draft), self.draft.parts()
        written = [_write_frames.remote(draft, part, self._tally) for part in parts]
        mask = _write_ego_mask.remote(draft, *written)
        motions = [_measure_motion.remote(draft, part, mask) for part in parts]
        self._stages = [written, [mask], motions, [_seal.remote(draft, mask, *written, *motions)]]
        self.tasks = [task for stage in self._stages for task in stage]

    def outcome(self) -> Summary | PanoPoseError | None:
        """None while there is work left. Bad footage is an outcome; a full disk is raised as it was in the worker."""
        sealing = self.tasks[-1]
        ended, _ = ray.wait(self.tasks, num_returns=len(self.tasks), timeout=0)
        try:
            ray.get(ended)
        except RayTaskError as error:
            if isinstance(error.cause, PanoPoseError):
                self.abandon()
                return error.cause
            raise (error.cause if isinstance(error.cause, OSError | StorageError) else error) from None
        self.tasks = [task for task in self.tasks if task not in ended]
        return ray.get(sealing) if sealing in ended else None

    def abandon(self) -> None:
        """End the tasks, and take back what they wrote.

        Later stages fail by their arguments. Cancelling a task as its arguments arrive aborts Ray's driver.
        """
        for task in next((stage for stage in self._stages if set(stage) & set(self.tasks)), []):
            ray.cancel(task)
        if self.tasks:
            ray.wait(self.tasks, num_returns=len(self.tasks), timeout=10, fetch_local=False)
        if self.draft.sealed() is None:
            update.discard(self.draft.store, self.draft.group)


@ray.remote(num_cpus=0)
class _Tally:
    """Counts decoded frames. A video is one task, which could otherwise show no progress for an hour."""

    count = 0

    def add(self, frames: int) -> int:
        self.count += frames
        return self.count


def _take_one_core() -> None:
    cv2.setNumThreads(1)
    keep_freed_memory()


@ray.remote
def _needs_joining(sequence: Sequence) -> bool:
    _take_one_core()
    return tour.needs_joining(sequence)


@ray.remote
def _examine(sequence: Sequence, setting: str) -> Finding:
    return truth.examine(sequence, setting)


@ray.remote
def _write_frames(draft: Draft, part: tuple[int, int | None], tally: Any) -> Written:
    _take_one_core()
    return draft.write_frames(*part, lambda frames: tally.add.remote(frames) if tally else None)


@ray.remote
def _write_ego_mask(draft: Draft, *written: Written) -> MaskKind:
    _take_one_core()
    return draft.write_ego_mask(list(written))


@ray.remote
def _measure_motion(draft: Draft, part: tuple[int, int | None], mask: MaskKind) -> list[Motion]:
    _take_one_core()
    return draft.measure_motion(*part, mask)


@ray.remote
def _seal(draft: Draft, mask: MaskKind, *results: Any) -> Summary:
    """`results` are each part's frames, and then each part's motions."""
    written, motions = results[: len(results) // 2], results[len(results) // 2 :]
    return draft.seal(list(written), mask, [motion for part in motions for motion in part])


@contextmanager
def holding(store: str) -> Iterator[None]:
    with ExitStack() as stack:
        with update.writing(to_path(store)):
            update.check_usable(to_path(store))  # first, so that no lock is left in a folder of the user's
            stack.enter_context(locked(output_path(store)))
        yield
