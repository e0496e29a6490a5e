"""Installed copies run outside the checkout. They borrow this environment's dependencies, so nothing is downloaded."""

import shutil
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from panopose_storage.store import Store
from tests.flows.running import PUBLISHED, TINY, names, succeed

CHECKOUT = Path(__file__).parents[2]


def install(folder, requirement):
    """Return the new environment's `bin`. A folder in a .pth file is not searched for the checkout's own .pth."""
    venv.create(folder)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    succeed(folder / "bin" / "python", "-m", "pip", "install", *offline, requirement)
    where = succeed(folder / "bin" / "python", "-I", "-c", "import panopose_flows; print(panopose_flows.__file__)")
    assert where.stdout.startswith(str(packages))
    return folder / "bin"


@pytest.fixture
def project(tmp_path):
    """A user's folder with packages of the same names as the checkout's folders."""
    for name in ("flows", "storage"):
        (tmp_path / "project" / name).mkdir(parents=True)
        (tmp_path / "project" / name / "__init__.py").write_text("raise SystemExit('this is the user’s package')")
    return tmp_path / "project"


@pytest.mark.slow
def test_the_wheel_runs_the_demo(tmp_path, project):
    succeed(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, CHECKOUT)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "panopose/inference/base.safetensors" in archive.namelist()
    succeed(install(tmp_path / "venv", wheel) / "panopose", "demo", *TINY, cwd=project)
    assert names(project / "runs" / "demo") >= PUBLISHED


@pytest.mark.long
def test_an_install_from_git_preprocesses(tmp_path, project, walk):
    if not (shutil.which("git") and (CHECKOUT / ".git").exists()):
        pytest.skip("needs a git checkout")
    panopose = install(tmp_path / "venv", f"git+{CHECKOUT.as_uri()}") / "panopose"
    result = succeed(panopose, "preprocess", walk, "--out", "walk.zarr", *TINY, cwd=project)
    assert result.stdout.startswith("The store holds 1 sequence:")
    assert [sequence.length for sequence in Store.open(project / "walk.zarr").sequences] == [16]
