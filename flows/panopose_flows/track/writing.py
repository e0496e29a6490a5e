"""The output folder of `track`: the poses, the report, the other parts and the exports."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress
from pathlib import Path

import numpy as np

from panopose.errors import PanoPoseError
from panopose.gps import geodetic
from panopose.tracking.guide import Network
from panopose.tracking.result import Segment, Tracked
from panopose.tracking.verdict import doubts_of_exports, write_verdict
from panopose_flows.report.page import FORMULA, REPORT, publishing, tell_kept
from panopose_flows.report.track import publish_track_report
from panopose_flows.runtime.terminal import console, progress_bar
from panopose_flows.track.folder import PARTS, POSES, TRAJECTORIES, TRAJECTORY
from panopose_flows.track.plan import TrackPlan
from panopose_flows.track.preview import keep_preview, load_preview, preview_stamp, wanted_for_preview
from panopose_storage.exports import EXPORTS, MAX_FRAMES, Scene, exporting
from panopose_storage.exports.dense import Dense
from panopose_storage.exports.dense.kept import KEPT
from panopose_storage.exports.scene import Show
from panopose_storage.exports.together import Writing, together
from panopose_storage.files import Location, all_of, matching
from panopose_storage.runs.folder import check_spared
from panopose_storage.runs.ledger import ListedFolder
from panopose_storage.trajectory import tum_values, write_tum

_COLUMNS = ["source", "frame", "name", "time", "part", "x", "y", "z", "qx", "qy", "qz", "qw"]
_UNMASKED, _POSES = "people not masked", " for the poses "
_TITLED = 5
"""So many sources are named in the report's title."""


@dataclass(frozen=True)
class _Recipe:
    """What an export was written with, as its list of files words it."""

    max_frames: int | None
    depth_width: int | None
    unmasked: bool = False
    """Whether people were to be masked, and DINOv2 was missing."""
    poses: str = ""
    """Their stamp."""

    @classmethod
    def parse(cls, text: str) -> "_Recipe":
        frames, width = (re.search(rf"{option}(\d+)", text) for option in ("--max-frames ", "depth_width="))
        poses = text.partition(_POSES)[2]
        return cls(int(frames[1]) if frames else None, int(width[1]) if width else None, _UNMASKED in text, poses)

    @property
    def options(self) -> str:
        options = {"--max-frames ": self.max_frames, "--set depth_width=": self.depth_width}
        words = [f"{option}{value}" for option, value in options.items() if value]
        return " ".join(words + [f"and {_UNMASKED}"] * self.unmasked)

    def __str__(self) -> str:
        return self.options + f"{_POSES}{self.poses}" * bool(self.poses)


def stamp_of(tracked: Tracked) -> str:
    """Changes with a result's poses and names, but not with their last digits, which a number of cores can change."""
    summary = hashlib.sha256(repr([(one.name, one.places) for one in tracked.sources]).encode())
    for segment in tracked.segments:
        for values in segment.frames, segment.T_world_camera.round(4), np.round(segment.origin or (), 7):
            summary.update((values + 0.0).tobytes())
    return summary.hexdigest()[:12]


def write_results(
    plan: TrackPlan, tracked: Tracked, stamp: str, notes: list[str]
) -> tuple[str, list[Location], list[str]]:
    """The verdict, what was written, and why the rest was not. One refusal does not hold up the others.

    `stamp` stands for the poses, and is empty for those of the one clip that the folder began with. What was written
    for others is written again, asked for or not.
    """
    out, asked = plan.out, plan.request.max_frames or MAX_FRAMES
    scene = _scene(plan, tracked, asked, width := plan.clip.settings.depth_width)
    names = [TRAJECTORIES] * plan.is_several + [PARTS] * bool(scene.others) + plan.exports
    verdict, preview = _verdict(plan, tracked, stamp, notes), preview_stamp(out)
    _publish(plan, tracked, verdict, stamp)  # the exports may take long
    sizes = dict.fromkeys(names, (asked, width))
    for name in (stale := [name for name in _out_of_date(out, stamp) if name not in names]):
        had = _Recipe.parse(ListedFolder(out / name).recipe)
        sizes[name] = had.max_frames or asked, had.depth_width or width
    refusals = _fill_all(sizes, plan, tracked, stamp)
    names += [name for name in stale if ListedFolder(out / name).has_files()]
    if (verdict, preview) != ((verdict := _verdict(plan, tracked, stamp, notes)), preview_stamp(out)):
        _publish(plan, tracked, verdict, stamp)
    _tell_of_other_widths(plan, scene.depth_camera.width)
    written = [out / name for name in (REPORT, TRAJECTORY, POSES, *names) if not refusals.get(name)]
    return verdict, written, list(dict.fromkeys(filter(None, refusals.values())))


def _fill_all(
    sizes: dict[str, tuple[int, int]], plan: TrackPlan, tracked: Tracked, stamp: str
) -> dict[str, str | None]:
    """By each folder's `max_frames` and `depth_width`. All of one width share a pass over the footage."""
    refusals = dict[str, str | None]()
    for width in dict.fromkeys(width for _, width in sizes.values()):
        frames = {name: most for name, (most, own) in sizes.items() if own == width}
        scene = _scene(plan, tracked, next(iter(frames.values())), width)
        scenes = {most: replace(scene, max_frames=most) for most in frames.values()} | {scene.max_frames: scene}
        fillings = [_fill(name, scenes[most], plan, stamp) for name, most in frames.items()]
        with _progress("Reading the frames for the exports") as show:
            results = together(scene, fillings, show, partial(wanted_for_preview, plan.out, scene))
        refusals |= zip(frames, results, strict=True)
    return refusals


@contextmanager
def _progress(title: str) -> Iterator[Show]:
    """A bar from the first step to the last, since a terminal shows one at a time."""
    is_over = False
    with ExitStack() as stack:
        bar = cache(lambda: stack.enter_context(progress_bar(title)))

        def show(done: int, total: int) -> None:
            nonlocal is_over
            if not is_over:
                bar()(done, total)
            if is_over := is_over or done == total:
                stack.close()

        yield show


def _scene(plan: TrackPlan, tracked: Tracked, max_frames: int, width: int) -> Scene:
    def of(segment: Segment) -> Scene:
        part = replace(tracked, segments=[segment])
        dense = Dense(plan.footage, part, width, plan.out / KEPT, lambda: plan.segmenter, _network(plan, segment))
        return Scene(plan.footage, part, max_frames, dense=dense)

    main, *others = map(of, tracked.segments)
    return replace(main, others=tuple(others))


def _network(plan: TrackPlan, segment: Segment) -> Network | None:
    """What fills in range. Stereo between photos leaves holes, and a drive's network knows only the road's plane."""
    if not plan.clip.camera.wraps:
        return None
    return plan.model or (plan.network if segment.photos else None)


def _out_of_date(out: Location, stamp: str) -> list[str]:
    """The folders with files of other poses. One that was being replaced may have some."""

    def is_out_of_date(name: str) -> bool:
        folder = ListedFolder(out / name)
        has_others = _Recipe.parse(folder.recipe).poses != stamp or bool(stamp and not folder.is_settled)
        return has_others and folder.has_files()

    return _those(is_out_of_date, [TRAJECTORIES, PARTS, *EXPORTS], out)


def _those(holds: Callable[[str], bool], names: list[str], out: Location) -> list[str]:
    return list(compress(names, all_of(holds, names, out)))


def _verdict(plan: TrackPlan, tracked: Tracked, stamp: str, notes: list[str]) -> str:
    """It goes by what lies in the folder, so a later command says what still holds."""
    recipes, has_network = _dense_recipes(plan.out), bool(_network(plan, tracked.segments[0]))
    doubts = doubts_of_exports(
        tracked,
        by_stereo_alone=bool(recipes.keys() & {"depth", "confidence"}) and not has_network,
        known=_known_share(plan.out, tracked) if any(EXPORTS[name].is_range for name in recipes) else None,
        unmasked=[name for name, recipe in recipes.items() if recipe.unmasked],
        earlier=[name for name, recipe in recipes.items() if not recipe.depth_width],
    )
    stale = [f"{name}/ is out of date: it holds earlier poses." for name in _out_of_date(plan.out, stamp)]
    return " ".join([write_verdict(tracked, plan.footage.camera.width), *notes, *doubts, *stale])


def _known_share(out: Location, tracked: Tracked) -> float | None:
    """Of the pixels in the report's frames that are neither people nor sky."""
    shown = load_preview(out, tracked)[1]
    hidden = sum(mask.sum() for one in shown for mask in (one.people, one.sky) if mask is not None)
    known, pixels = sum(np.count_nonzero(one.range) for one in shown), sum(one.range.size for one in shown)
    return known / max(pixels - hidden, 1) if shown else None


def _dense_recipes(out: Location) -> dict[str, _Recipe]:
    dense = [name for name, export in EXPORTS.items() if export.is_dense]
    names = _those(lambda name: ListedFolder(out / name).has_files(), dense, out)
    return dict(all_of(lambda name: (name, _Recipe.parse(ListedFolder(out / name).recipe)), names, out))


def _tell_of_other_widths(plan: TrackPlan, width: int) -> None:
    asks_for_range = any(EXPORTS[name].is_dense for name in plan.exports)
    if asks_for_range or "depth_width" in "".join(plan.request.overrides or []):
        for name, recipe in _dense_recipes(plan.out).items():
            if name not in plan.exports and recipe.depth_width not in (None, width):
                console.print(
                    f"{plan.out / name} is still of depth_width={recipe.depth_width}. --export {name} writes it again."
                )


def _publish(plan: TrackPlan, tracked: Tracked, verdict: str, stamp: str) -> None:
    names = [clip.name for clip in plan.clips] if plan.is_several else [plan.clip.sequence.name]
    title = ", ".join(names[:_TITLED]) + f" and {len(names) - _TITLED} more" * (len(names) > _TITLED)
    with publishing(plan.out, renewed_with=POSES if stamp else None) as folder:
        _write_trajectory(folder / TRAJECTORY, tracked)
        (folder / POSES).write_bytes(poses_csv(tracked, plan.clip.name))
        publish_track_report(folder, title, tracked, verdict, *load_preview(plan.out, tracked))


def _fill(name: str, scene: Scene, plan: TrackPlan, stamp: str) -> Writing[str | None]:
    """Write what a folder of trajectories or an export lacks, or all of it if it is out of date. Returns why not."""
    folder, export = ListedFolder(plan.out / name), EXPORTS.get(name)
    had, is_dense = _Recipe.parse(folder.recipe), bool(export and export.is_dense)
    max_frames = scene.max_frames if export and export.has_images else None
    wanted = _Recipe(max_frames, scene.depth_camera.width if is_dense else None, poses=stamp)
    has_other_poses = had.poses != stamp and folder.has_files()
    if has_other_poses and (refusal := _make_way(folder, plan)):
        return refusal
    # Only where it matters is DINOv2 looked for. What an earlier version wrote stays while it is whole.
    is_stale = had.depth_width not in (None, wanted.depth_width) or bool(had.unmasked and plan.segmenter)
    has_other_frames = had.max_frames != wanted.max_frames and not has_other_poses
    if (has_other_frames and folder.is_whole()) or ((has_other_frames or is_stale) and folder.changed()):
        return f"{folder.path}: it was written with {had.options}. Remove the folder to have it written again."
    if (name == PARTS and not scene.others) or (name == TRAJECTORIES and not plan.is_several):
        folder.clear()
    elif has_other_poses or is_stale or folder.needs_writing():
        wanted = replace(wanted, unmasked=is_dense and plan.clip.settings.auto_mask and not plan.segmenter)
        if wanted.unmasked and had.depth_width and not had.unmasked and folder.has_files():
            return (
                f"{folder.path}: its people are masked, and without DINOv2 they would not be. "
                "Run `panopose fetch-weights` with a connection, or remove the folder."
            )
        if export and (has_other_poses or is_stale) and folder.has_files():
            reason = "the poses have changed" if has_other_poses else f"it was written with {had.options}"
            console.print(f"Writing {folder.path} again, since {reason}.")
        try:
            with folder.writing(str(wanted)) as staged:
                yield from _write(name, scene, staged)
                if is_dense:
                    keep_preview(plan.out, scene)
        except PanoPoseError as error:
            if not has_other_poses:
                return str(error)
            folder.clear()
            return f"{error} {folder.path} held earlier poses, and is removed."
    tell_kept(folder.changed(), folder.missing())
    return None


def _make_way(folder: ListedFolder, plan: TrackPlan) -> str | None:
    """For the files of new poses. Returns why those of the earlier ones have to stay."""
    if changed := folder.changed():
        return (
            f"{folder.path}: it holds earlier poses, and {changed[0].name} in it was changed. "
            "Move the folder away to have it written again."
        )
    try:
        check_spared(plan.inputs, matching(plan.out, folder.patterns), plan.out)
    except PanoPoseError as error:
        return str(error)
    if aside := folder.set_aside():
        console.print(f"An earlier version wrote {folder.path}. In case you changed its files, they are in {aside}.")
    return None


def _write(name: str, scene: Scene, folder: Path) -> Writing[None]:
    if name == TRAJECTORIES:
        _write_trajectories(folder, scene.tracked)
    elif name == PARTS:
        for number, part in enumerate(scene.others, start=2):
            _write_trajectory(folder / f"{number}.txt", part.tracked)
            if part.tracked.sources:
                _write_trajectories(folder / str(number), part.tracked)
    else:
        with _progress(f"Exporting {name}") as show:
            yield from exporting(name, scene, folder, show)


def _write_trajectories(folder: Path, tracked: Tracked) -> None:
    """One for each source that the first segment has frames of."""
    folder.mkdir(exist_ok=True)
    for name in tracked.by_source(tracked.segments[0].frames):
        _write_trajectory(folder / f"{name}.txt", tracked, name)


def _write_trajectory(path: Path, tracked: Tracked, source: str | None = None) -> None:
    """Of one source, since each has its own clock. By default that is the first one in the first segment."""
    main = tracked.segments[0]
    groups = tracked.by_source(main.frames)
    places = groups[source or next(iter(groups))]
    times = np.array([tracked.frames[place].time for place in places])
    write_tum(path, times, main.T_world_camera[np.searchsorted(main.frames, places)])


def poses_csv(tracked: Tracked, name: str) -> bytes:
    """A row for every frame. `name` is that of the source, if there is only one."""
    has_gps = any(segment.origin for segment in tracked.segments)
    columns = _COLUMNS + ["latitude", "longitude", "altitude"] * has_gps
    posed = dict[int, list[str]]()
    for number, segment in enumerate(tracked.segments, start=1):
        values = tum_values(segment.T_world_camera)
        values = np.column_stack([values, geodetic(segment)]) if segment.origin else values
        for place, row in zip(segment.frames.tolist(), values.tolist(), strict=True):
            posed[place] = [str(number), *("" if math.isnan(value) else f"{value:.9f}" for value in row)]
    lines = [",".join(columns)]
    for place, frame in enumerate(tracked.frames):
        source = own.name if (own := tracked.source_of(place)) else name
        cells = [_cell(source), str(frame.index), _cell(frame.name), f"{frame.time:.9f}", *posed.get(place, [])]
        lines.append(",".join(cells) + "," * (len(columns) - len(cells)))
    return "\n".join([*lines, ""]).encode(errors="replace")  # a file's name need not be valid Unicode


def _cell(text: str) -> str:
    """Quoted also if it has a semicolon or a tab, at which some spreadsheets split, and `csv` would not."""
    text = FORMULA.sub("'", text)
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[,;"\t\r\n]', text) else text
