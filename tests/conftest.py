from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Real and rendered footage that lies beside the checkout and is not ours to commit."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"no test footage at {folder}")
    return folder


@pytest.fixture(scope="session")
def ray_cluster():
    """One embedded Ray for all tests, since starting it takes seconds."""
    from panopose_flows.runtime.ray_cluster import ray_cluster

    with ray_cluster():
        yield


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    from tests.s3 import s3_server

    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch, tmp_path):
    """An empty prefix on the `s3` server, with the environment set to reach it."""
    from tests.s3 import prefix_on

    with prefix_on(s3, tmp_path.name, monkeypatch) as prefix:
        yield prefix
