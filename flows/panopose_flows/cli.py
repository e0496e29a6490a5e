"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Literal, NoReturn

from cyclopts import App, CycloptsError, Parameter

from panopose.errors import PanoPoseError
from panopose_flows.request import Request
from panopose_flows.runtime.failures import discard, plain_failures, temporary_folder

app = App(
    name="panopose",
    help="Camera pose and depth from 360° footage and driving video, learned without labels.",
    help_format="plaintext",
    suppress_keyboard_interrupt=False,
    version=lambda: version("panopose"),
    default_parameter=Parameter(negative=(), show_default=False),
)

Sources = Annotated[
    list[str], Parameter(name="SOURCE", help="Videos, folders of frames, KITTI, archives of them, or stores.")
]
Method = Annotated[
    str | None,
    Parameter(
        help="What to train. The default is panopose for panoramas and ground for drives. "
        "The others: panopose-paper, sfmlearner, monodepth2, nonlocal-dpt, bifuse++."
    ),
]
Preset = Annotated[
    str | None,
    Parameter(
        help="Sizes and budgets: tiny, quick, standard or paper. The default is quick, and with a GPU standard, "
        "or paper for a method without that."
    ),
]
Overrides = Annotated[
    list[str] | None, Parameter(name="--set", help="KEY=VALUE overrides a setting. May be repeated.", json_list=False)
]
Test = Annotated[
    list[str] | None,
    Parameter(help="Footage to test on, in place of a held-out part, or a list of KITTI's frames. May be repeated."),
]
Singles = Annotated[str | None, Parameter(help="A folder of unrelated panoramas, for rotation pre-training.")]
Workers = Annotated[int | None, Parameter(help="Training workers. The default is one for each GPU, else one.")]
Gpu = Annotated[bool, Parameter(help="Fail if there is no GPU. GPUs that work are used unasked.")]
Cpu = Annotated[bool, Parameter(help="Train on the CPU even if there is a GPU.")]
Intrinsics = Annotated[
    str | None,
    Parameter(help="A dash camera's calibration file, or FX,FY,CX,CY in pixels and any of OpenCV's distortion."),
]
Projection = Annotated[
    Literal["equirectangular", "pinhole", "fisheye"] | None,
    Parameter(
        help="pinhole or fisheye for a dash camera, whose lens is then found from the footage. "
        "equirectangular overrules the check that it is a whole sphere."
    ),
]
Mask = Annotated[
    str | None, Parameter(help="An image that is black where every frame is to be ignored, or a folder of one each.")
]
CameraHeight = Annotated[float | None, Parameter(help="Metres above the ground, for metric results. KITTI's is 1.65.")]
Overwrite = Annotated[bool, Parameter(help="Delete the earlier results in --out and start again.")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON and nothing else.")]


@app.command(sort_key=1)
def run(
    sources: Sources,
    /,
    *,
    out: Annotated[str, Parameter(help="The run's folder. Running again resumes.")],
    method: Method = None,
    preset: Preset = None,
    overrides: Overrides = None,
    model: Annotated[str | None, Parameter(help="An earlier run to fine-tune, `latest`, or `base`.")] = None,
    test: Test = None,
    singles: Singles = None,
    intrinsics: Intrinsics = None,
    projection: Projection = None,
    mask: Mask = None,
    camera_height: CameraHeight = None,
    workers: Workers = None,
    gpu: Gpu = False,
    cpu: Cpu = False,
    overwrite: Overwrite = False,
) -> int:
    """Train on footage without labels, evaluate, and write a report."""
    return _command("run", Request.of(**locals()))


@app.command(sort_key=0)
def demo(
    *,
    out: Annotated[str, Parameter(help="The run's folder.", show_default=True)] = "runs/demo",
    method: Method = None,
    preset: Preset = None,
    overrides: Overrides = None,
    workers: Workers = None,
    gpu: Gpu = False,
    cpu: Cpu = False,
    overwrite: Overwrite = False,
) -> int:
    """Render a walk, or a drive for `ground`, and train on it as `run` does."""
    return _command("run", Request.of(**locals()))


@app.command(sort_key=2)
def track(
    sources: Annotated[
        list[str],
        Parameter(name="SOURCE", help="Videos, folders of frames or of photos in any order, KITTI, or stores."),
    ],
    /,
    *,
    out: Annotated[str, Parameter(help="The folder for the trajectory and its report.")],
    export: Annotated[
        list[str] | None,
        Parameter(
            help="What else to write, as A,B: kitti, colmap, colmap-pinhole, nerfstudio, opensfm, ply, depth, "
            "confidence, video, geojson."
        ),
    ] = None,
    camera_height: CameraHeight = None,
    intrinsics: Intrinsics = None,
    projection: Projection = None,
    mask: Mask = None,
    gps: Annotated[
        list[str] | None,
        Parameter(help="A GPX file, in place of the photos' own GPS, or `none`. May be repeated.", json_list=False),
    ] = None,
    gps_offset: Annotated[
        float | None,
        Parameter(
            help="Seconds to add to the footage's clock to get the GPX's time; with no clock, how far into the GPX "
            "the footage begins. Found from the path if not given."
        ),
    ] = None,
    start: Annotated[str | None, Parameter(help="The time to start at: seconds, h:m:s, or a frame's index.")] = None,
    end: Annotated[str | None, Parameter(help="The time to stop before.")] = None,
    max_frames: Annotated[int | None, Parameter(help="The most frames in an export with images: 300.")] = None,
    model: Annotated[str | None, Parameter(help="A finished run or `base`, to help and to fill in depth.")] = None,
    network_only: Annotated[bool, Parameter(help="Chain the network's poses, with no fitting.")] = False,
    variant: Annotated[
        str | None,
        Parameter(help="Track a drive as the paper does: pre-trained, hem-train, hem-test or hem-train-test."),
    ] = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Give every frame a pose, in one model where the sources overlap."""
    from panopose_flows.track import track

    with plain_failures(out):
        track(
            sources,
            out,
            exports=[name.strip() for names in export or [] for name in names.split(",")],
            camera_height=camera_height,
            start=start,
            end=end,
            max_frames=max_frames,
            run=model,
            network_only=network_only,
            variant=variant,
            intrinsics=intrinsics,
            projection=projection,
            mask=mask,
            gps=gps,
            gps_offset=gps_offset,
            overrides=overrides,
            overwrite=overwrite,
        )


@app.command(sort_key=2.5)
def evaluate(
    model: Annotated[str, Parameter(name="RUN", help="A finished run, its model's file, or `base`.")],
    sources: Annotated[
        list[str] | None, Parameter(name="SOURCE", help="Footage to score it on, and any lists of KITTI's frames.")
    ] = None,
    /,
    *,
    out: Annotated[str, Parameter(help="The folder for the metrics and the report.")],
    test: Annotated[list[str] | None, Parameter(help="Another way to name a SOURCE, as in `run`.")] = None,
    overrides: Overrides = None,
    intrinsics: Intrinsics = None,
    projection: Projection = None,
    mask: Mask = None,
    camera_height: CameraHeight = None,
    cpu: Annotated[bool, Parameter(help="Use the CPU even if there is a GPU.")] = False,
    overwrite: Overwrite = False,
) -> int:
    """Score a finished model on other footage, such as KITTI's depth."""
    return _command("evaluate", Request.of(**locals()))


@app.command(sort_key=3)
def preprocess(
    sources: Sources,
    /,
    *,
    out: Annotated[str, Parameter(help="The store. Footage is added to one that exists.")],
    preset: Annotated[str, Parameter(help="Whose data settings to use.", show_default=True)] = "quick",
    overrides: Overrides = None,
    test: Test = None,
    singles: Singles = None,
    intrinsics: Intrinsics = None,
    projection: Projection = None,
    mask: Mask = None,
    camera_height: CameraHeight = None,
) -> None:
    """Turn footage into a Zarr store that many runs can share."""
    _command("preprocess", Request.of(**locals()))


@app.command(sort_key=3.1)
def ablate(
    study: Annotated[
        str, Parameter(help="A YAML file, or one of methods, cross-dataset, depth-backbones, components and ground.")
    ],
    sources: Sources,
    /,
    *,
    out: Annotated[str, Parameter(help="The study's folder. Running again does the trials that are missing.")],
    preset: Preset = None,
    overrides: Overrides = None,
    test: Test = None,
    intrinsics: Intrinsics = None,
    projection: Projection = None,
    mask: Mask = None,
    camera_height: CameraHeight = None,
    workers: Annotated[int | None, Parameter(help="Training workers for each trial: 1.")] = None,
    gpu: Gpu = False,
    cpu: Cpu = False,
    overwrite: Overwrite = False,
) -> int:
    """Run a study on Ray Tune: many trainings, and one table of their results."""
    return _command("ablate", Request.of(**locals()))


@app.command(sort_key=3.2)
def report(
    folders: Annotated[list[str], Parameter(name="DIR", help="Runs, studies, reports, or folders of them.")],
    /,
    *,
    out: Annotated[str, Parameter(help="The folder for the tables and the report.")],
    overwrite: Overwrite = False,
) -> None:
    """Gather runs and studies into one table and one report."""
    _command("report", Request(folders, out, overwrite=overwrite))


@app.command(sort_key=3.3)
def serve(
    *,
    nightly: Annotated[str | None, Parameter(help="When to evaluate, as cron in UTC: '0 2 * * *'.")] = None,
    nightly_test: Annotated[list[str] | None, Parameter(help="Footage to evaluate on. May be repeated.")] = None,
) -> None:
    """Serve the Prefect deployments, with a server on 127.0.0.1:4200 unless one is configured."""
    from panopose_flows.serve import serve

    with plain_failures(os.environ.get("PREFECT_HOME", "~/.prefect")):
        serve(nightly, nightly_test or [])


@app.command(sort_key=4)
def fetch_weights(*, method: Method = None, preset: Preset = None, overrides: Overrides = None) -> None:
    """Download the pretrained weights now, for a machine that will be offline."""
    from panopose.config import build_method, resolve_config
    from panopose.methods import first_preset
    from panopose.networks.dinov2 import Dinov2
    from panopose_flows.runtime.workers import count_gpus, default_presets

    preset = preset or first_preset(default_presets(count_gpus()), [method] if method else [])
    config = resolve_config(method, preset, overrides or [])
    build_method(config).load_pretrained()
    Dinov2()
    print(f"{config.method} with the {config.preset} preset can now train offline, and people can be masked.")


@app.command(sort_key=5)
def score(
    truth: Annotated[str, Parameter(help="The true trajectory: a TUM or KITTI file.")],
    estimate: Annotated[str, Parameter(help="The trajectory to score, in either format.")],
    /,
    *,
    align: Annotated[
        Literal["none", "scale", "se3", "sim3"],
        Parameter(help="How to lay the estimate over the truth.", show_default=True),
    ] = "sim3",
    as_json: Json = False,
) -> None:
    """Compare a trajectory with the truth."""
    from panopose_flows.score import score

    with plain_failures(estimate):
        score(truth, estimate, align, as_json)


@app.command(sort_key=6)
def sync(
    graph: Annotated[str, Parameter(help="A g2o file of VERTEX_SE3:QUAT and EDGE_SE3:QUAT lines.")],
    /,
    *,
    out: Annotated[str, Parameter(help="The TUM file to write, with each vertex's id as its time.")],
    method: Annotated[str, Parameter(help="One of default, spectral and chain.")] = "default",
    overwrite: Annotated[bool, Parameter(help="Replace --out if it holds something else.")] = False,
) -> None:
    """Turn a graph of relative poses into absolute ones."""
    from panopose_flows.sync import sync

    with plain_failures(out):
        sync(graph, out, method, overwrite)


@app.command(sort_key=7)
def bench(
    name: Annotated[
        str | None,
        Parameter(
            help="ingest, stream, loss, step, ray-overhead, scaling, dense, tour, colmap, video or features. "
            "By default the first five."
        ),
    ] = None,
    source: Annotated[
        str | None,
        Parameter(
            help="Footage for dense, tour, colmap or video. By default it is rendered. "
            "For features, which to time, as track,export/ply or all."
        ),
    ] = None,
    /,
    *,
    as_json: Json = False,
) -> None:
    """Measure PanoPose beside a baseline, on this machine."""
    from panopose_flows.bench import bench

    with plain_failures(temporary_folder()):
        bench(name, source, as_json)


@app.command(sort_key=8)
def train_base(
    *,
    out: Annotated[str, Parameter(help="The folder for the work and for base.safetensors. Running again resumes.")],
    places: Annotated[int | None, Parameter(help="How many places to render, with three views of each: 1100.")] = None,
    overrides: Overrides = None,
    overwrite: Annotated[bool, Parameter(help="Train again. What was rendered is kept.")] = False,
) -> None:
    """Rebuild the base model from rendered places."""
    from panopose_flows import commands

    with plain_failures(out):
        commands.train_base(Request([], out, overrides=overrides or [], overwrite=overwrite), places)


def _command(name: str, request: Request) -> int:
    from panopose_flows import commands

    with plain_failures(request.out):
        outcome = getattr(commands, name)(request)
    return int(bool(outcome and outcome.failed))


def main() -> None:
    terminated = False

    def terminate(number: int, frame: object) -> NoReturn:
        """Unwind as Ctrl-C does, which Ray and Prefect both let through, so that the servers are stopped."""
        nonlocal terminated
        terminated = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, terminate)
    try:
        with plain_failures("."):  # a command may run out of memory as it imports
            try:
                app(print_error=False, exit_on_error=False)
            finally:
                _deliver()
    except BrokenPipeError:
        _fail("The output's pipe was closed by its reader. Finished work is kept.", 128 + signal.SIGPIPE)
    except CycloptsError as error:
        _fail(f"{error} See --help.", 2)
    except PanoPoseError as error:
        _fail(str(error), 1)
    except KeyboardInterrupt:
        word, number = ("Terminated", signal.SIGTERM) if terminated else ("Interrupted", signal.SIGINT)
        _fail(f"{word}. Run the command again to resume.", 128 + number)


def _deliver() -> None:
    try:
        print(end="", flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        _fail(f"standard output: {error.strerror}. Send it elsewhere; finished work is kept.", 1)


def _fail(message: str, status: int) -> NoReturn:
    with suppress(OSError):
        print("panopose:", " ".join(message.splitlines()), file=sys.stderr)
    for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
        try:
            print(end="", file=stream, flush=True)
        except OSError:  # Python would try again at exit, and complain
            discard(descriptor)
    sys.exit(status)
