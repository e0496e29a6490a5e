"""Stages as tasks, on a real Prefect server."""

import errno
import json
import os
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


def test_the_server_of_the_users_profile_is_taken_and_ours_ends(tmp_path):
    script = """
from panopose_flows.runtime.prefect_server import prefect_server, starting_prefect
with starting_prefect() as ours, prefect_server(ours):
    from prefect.settings import PREFECT_API_URL
    print(PREFECT_API_URL.value(), ours.server.process.wait(30))
"""
    url = "http://127.0.0.1:1/api"
    (tmp_path / "profiles.toml").write_text(f'active = "mine"\n[profiles.mine]\nPREFECT_API_URL = "{url}"\n')
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    result = succeed(sys.executable, "-c", script, env=environment | {"PREFECT_HOME": str(tmp_path)})
    assert result.stdout.split() == [url, "-9"]
