"""Everything that users call, as they call it, and what it is compared with.

A line begins with what runs it: `panopose`, `python`, a `deployment` of `panopose serve`, the steps of a `floor` in
`floors.py`, or a `call` in `calls.py`. In braces are `{out}`, a new folder; what a line of `EARLIER` left in its own;
and the inputs of `inputs.py`.
"""

from dataclasses import dataclass, replace

from panopose.errors import PanoPoseError

TIMES = 10
FLOORS = {
    "help": "an empty program",
    "libraries": "imports",
    "decode": "decoding",
    "write": "writing",
    "poses": "reading",
    "solve": "one sparse solve",
    "dinov2": "bare DINOv2",
    "optical_flow": "bare optical flow",
    "tables": "reading and one plot",
    "prefect": "an empty flow",
    "ray": "an empty Ray task",
    "torch": "importing torch",
    "train": "an empty Ray Train job",
}


@dataclass(frozen=True)
class Feature:
    name: str
    count: int
    """Of `unit` in the small input. The large one has `TIMES` as many. 0 if it has no input."""
    unit: str
    line: str
    floor: str
    takes_s3: bool = True
    is_on_s3: bool = False
    """Whether its inputs and its output lie there."""

    @property
    def counts(self) -> tuple[int, ...]:
        return (self.count, TIMES * self.count) if self.count else (0,)


DRIVE = "panopose track {drive} --out {out}"
GPS = f"{DRIVE} --gps {{gpx}}"
VIDEO = "panopose track {video} --out {out}"
DEPTH = f"{VIDEO} --export depth"
PREPROCESS = "panopose preprocess {frames} --out {out} --preset tiny"
RUN = "panopose run {frames} --out {out} --preset tiny"
EVALUATE = "panopose evaluate {run} {frames} --out {out}"
ABLATE = "panopose ablate {study} {frames} --out {out} --preset tiny"
REPORT = "panopose report {runs} --out {out}"
EARLIER = {"ranged": DEPTH, "placed": GPS}
ON_WALK, ON_DRIVE = ("{video}", "{ranged}"), ("{drive} --gps {gpx}", "{placed}")
TRAINING = "floor prefect ray train"


def _added(export: str, count: int, on: tuple[str, str], floor: str) -> Feature:
    """An export of a folder that has its poses, masks and range. `export/depth` pays for those."""
    source, earlier = on
    line = f"panopose track {source} --out {earlier} --export {export}"
    return Feature(f"export/{export}", count, "frames", line, f"floor {floor} write={earlier}/{export}")


def _deployed(name: str, count: int, unit: str, parameters: str, command: str) -> Feature:
    return Feature(f"deployment/{name}", count, unit, f"deployment {name} out={{out}} {parameters}", command)


def _called(name: str, count: int, floor: str) -> Feature:
    return Feature(f"python/{name}", count, "frames", f"call {name} {{frames}}", f"call {floor} {{frames}}", False)


LOCAL = (
    Feature("help", 0, "", "panopose --help", "floor help", False),
    Feature("score", 10_000, "poses", "panopose score {truth} {estimate}", "floor poses={truth} poses={estimate}"),
    Feature("sync", 1000, "poses", "panopose sync {graph} --out {out}", "floor solve={graph}"),
    Feature("track/video", 20, "frames", VIDEO, "floor decode={video}"),
    Feature("track/frames", 20, "frames", "panopose track {frames} --out {out}", "floor decode={frames}"),
    Feature("track/drive", 16, "frames", DRIVE, "floor decode={drive}"),
    Feature("track/gps", 16, "frames", GPS, DRIVE),
    Feature("track/tour", 3, "photos", "panopose track {tour} --out {out}", "floor dinov2={tour}"),
    Feature("export/depth", 3, "frames", DEPTH, "floor dinov2={video}"),
    *(
        _added(export, 3, ON_WALK, "libraries decode={video}")
        for export in ("confidence", "ply", "colmap", "colmap-pinhole", "nerfstudio", "opensfm")
    ),
    _added("video", 16, ON_DRIVE, "libraries decode={drive}"),
    _added("kitti", 16, ON_DRIVE, "libraries"),
    _added("geojson", 16, ON_DRIVE, "libraries"),
    Feature(
        "python/load",
        0,
        "",
        "python -c 'import numpy, panopose; panopose.load().depth(numpy.zeros((512, 1024, 3), numpy.uint8))'",
        "floor dinov2",
        False,
    ),
    _called("depth", 2, "dinov2"),
    _called("pose", 2, "dinov2"),
    _called("predict", 2, "dinov2"),
    _called("track_frames", 20, "optical_flow"),
    Feature(
        "python/track",
        20,
        "frames",
        "python -c 'import sys; from panopose_flows.track import track; track(*sys.argv[1:])' {video} {out}",
        VIDEO,
    ),
    Feature("fetch-weights", 0, "", "panopose fetch-weights", "floor dinov2", False),
    Feature("preprocess", 16, "frames", PREPROCESS, "floor prefect ray decode={frames}"),
    Feature("run", 16, "frames", RUN, TRAINING),
    Feature("evaluate", 16, "frames", EVALUATE, "floor ray torch"),
    Feature("report", 5, "runs", REPORT, "floor prefect tables={runs}"),
    Feature("ablate", 16, "frames", ABLATE, TRAINING),
    Feature("demo", 0, "", "panopose demo --preset tiny --out {out}", TRAINING),
    Feature(
        "train-base",
        2,
        "places",
        "panopose train-base --out {out} --places {count} --set model.fitted_steps=2",
        TRAINING,
    ),
    Feature("serve", 0, "", "serve", "floor prefect", False),
    _deployed("track/pano", 20, "frames", "sources={video}", VIDEO),
    _deployed("aggregate/metrics", 5, "runs", "folders={runs}", REPORT),
    _deployed("preprocess/pano", 16, "frames", "sources={frames} preset=tiny", PREPROCESS),
    _deployed("preprocess/kitti", 16, "frames", "sources={drive} preset=tiny", PREPROCESS.replace("frames", "drive")),
    _deployed("train/pano", 16, "frames", "sources={frames} preset=tiny", RUN),
    _deployed("train/kitti", 16, "frames", "sources={drive} preset=tiny", RUN.replace("frames", "drive")),
    _deployed("ablate/study", 16, "frames", "study={study} sources={frames} preset=tiny", ABLATE),
    _deployed("evaluate/nightly", 16, "frames", "runs={run}/.. test={frames}", EVALUATE),
)
FEATURES = (*LOCAL, *(replace(one, name=f"s3/{one.name}", is_on_s3=True) for one in LOCAL if one.takes_s3))
USUAL = (
    "help,score,sync,track,export,python,fetch-weights,preprocess,run,evaluate,report,ablate,demo,serve,"
    "deployment/track,deployment/aggregate,s3/score,s3/sync,s3/track/video,s3/track/frames,s3/export/kitti,s3/report"
)
"""Most of the others spend minutes on starting Ray again."""


def chosen(names: str) -> list[Feature]:
    """`track` stands for `track/video`, `track/tour` and so on."""

    def is_among(feature: Feature, name: str) -> bool:
        return name == "all" or f"{feature.name}/".startswith(f"{name}/")

    wanted = [name.strip() for name in names.split(",")]
    for name in wanted:
        if not any(is_among(one, name) for one in FEATURES):
            known = ", ".join(dict.fromkeys(one.name.partition("/")[0] for one in FEATURES))
            raise PanoPoseError(f"{name}: there is no such feature. Choose from {known} and all, or name one row.")
    found = [one for one in FEATURES if any(is_among(one, name) for name in wanted)]
    return sorted(found, key=lambda one: one.line.startswith(("serve", "deployment")))  # an idle service takes time
