"""`panopose bench`: PanoPose beside a baseline, on this machine."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name

from panopose.bench.rows import Row, shown
from panopose.errors import PanoPoseError
from panopose_flows.runtime.terminal import chatter_to, console, temporary_log

ALONE = {"loss": "panopose.bench.training:loss", "step": "panopose.bench.training:step"}
ON_RAY = {
    "ingest": "panopose_flows.bench.data:ingest",
    "stream": "panopose_flows.bench.data:stream",
    "ray-overhead": "panopose_flows.bench.overhead:overhead",
}
IN_A_FOLDER = ON_RAY | {"scaling": "panopose_flows.bench.scaling:scaling"}
"""Each takes an empty one."""
ON_FOOTAGE = {
    "dense": "panopose_flows.bench.dense:dense",
    "colmap": "panopose_flows.bench.colmap:against_colmap",
    "tour": "panopose_flows.bench.tour:tour",
    "video": "panopose_flows.bench.video:video",
}
USUAL = ("ingest", "stream", "loss", "step", "ray-overhead")


def bench(name: str | None, source: str | None, as_json: bool) -> None:
    if name == "features":
        from panopose_flows.bench.features import features

        return features(source, as_json)
    if name in ON_FOOTAGE:
        return print(shown(resolve_name(ON_FOOTAGE[name])(source), as_json))
    if name not in (None, *ALONE, *IN_A_FOLDER):
        known = ", ".join([*USUAL, "scaling", *ON_FOOTAGE])
        raise PanoPoseError(f"{name}: there is no such benchmark. Choose from {known} and features.")
    if source is not None:
        raise PanoPoseError(f"{source}: {name} makes its own input. Only these take a SOURCE: {', '.join(ON_FOOTAGE)}.")
    names, rows = [name] if name else USUAL, {}
    with ExitStack() as stack:
        stack.enter_context(chatter_to(stack.enter_context(temporary_log())))
        for one in sorted(names, key=ON_RAY.__contains__):  # an idle Ray would take time from the others
            if one in ON_RAY:
                from panopose_flows.runtime.ray_cluster import ray_cluster

                stack.enter_context(ray_cluster())
            rows[one] = _run(one)
    return print(shown([row for one in names for row in rows[one]], as_json))


def _run(name: str) -> list[Row]:
    console.print(f"Measuring {name}.")
    if name in ALONE:
        return resolve_name(ALONE[name])()
    with tempfile.TemporaryDirectory(prefix="panopose-") as folder:
        return list(resolve_name(IN_A_FOLDER[name])(Path(folder)))
