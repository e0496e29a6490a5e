"""Stages as tasks, on a real Prefect server."""

import errno
import json
import sys

import pytest

from tests.flows.running import succeed

SCRIPT = f"""
import json
from panopose.errors import PanoPoseError
from panopose_flows.runtime.prefect_server import prefect_server

with prefect_server():
    from prefect import flow
    from panopose_flows.runtime.tasks import reported, staged

    def attempts(*errors):
        left, calls = list(errors), []

        def stage():
            calls.append(1)
            if left:
                raise left.pop(0)

        @flow
        def recipe():
            with reported("out"):
                staged(stage)()

        return [recipe(return_state=True).type.value, len(calls)]

    print(json.dumps({{
        "once": attempts(RuntimeError("a node is lost")),
        "always": attempts(RuntimeError(), RuntimeError(), RuntimeError()),
        "bad input": attempts(PanoPoseError("no such file")),
        "full disk": attempts(OSError({errno.ENOSPC}, "No space left on device")),
    }}))
"""


@pytest.mark.slow
def test_a_stage_is_retried_once_unless_its_failure_names_a_remedy():
    assert json.loads(succeed(sys.executable, "-c", SCRIPT).stdout) == {
        "once": ["COMPLETED", 2],
        "always": ["FAILED", 2],
        "bad input": ["FAILED", 1],
        "full disk": ["FAILED", 1],
    }
