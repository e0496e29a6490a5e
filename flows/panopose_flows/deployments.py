"""The deployments, as `panopose serve` serves them. `prefect.yaml` has the same list, and a test compares the two."""

from typing import Any

from prefect import Flow
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.schedules import Cron

from panopose_flows import flows
from panopose_flows.nightly.flow import nightly
from panopose_flows.track.flow import track

NIGHTLY = "evaluate/nightly"
NIGHTLY_CRON = "0 2 * * *"
DEPLOYMENTS: dict[str, tuple[Flow, dict[str, Any]]] = {
    "preprocess/pano": (flows.preprocess, {"kind": "pano"}),
    "preprocess/kitti": (flows.preprocess, {"kind": "kitti"}),
    "train/pano": (flows.train, {"kind": "pano"}),
    "train/kitti": (flows.train, {"kind": "kitti"}),
    "track/pano": (track, {}),
    "ablate/study": (flows.ablate, {}),
    "aggregate/metrics": (flows.aggregate, {}),
    NIGHTLY: (nightly, {}),
}
"""Each with its flow, and the parameters that differ from the flow's defaults."""


def deployments(cron: str = NIGHTLY_CRON, nightly_test: list[str] | None = None) -> list[RunnerDeployment]:
    """By module path, so that they do not depend on the working folder."""
    return [
        RunnerDeployment.from_flow(
            flow,
            name=name.partition("/")[2],
            parameters=parameters | ({"test": nightly_test} if name == NIGHTLY and nightly_test else {}),
            schedule=Cron(cron, slug="nightly") if name == NIGHTLY else None,
            concurrency_limit=1 if name == NIGHTLY else None,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for name, (flow, parameters) in DEPLOYMENTS.items()
    ]
