"""`make install` in a scratch folder, with scripts that stand in for Pythons of several versions."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.flows.running import call

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

PYTHON = """#!/bin/sh
case "$1 $2" in
"-m venv") mkdir -p .venv/bin && cp "$0" .venv/bin/python ;;
"-m pip") ;;
*) exec {real} -S -c "import sys; sys.version_info = {version}; sys.modules.update(pip=sys, ensurepip=sys); $2"
esac
"""


@pytest.mark.parametrize(
    ("present", "default", "named", "expected"),
    [
        (None, "3.11", None, "3.11"),
        ("3.9", "3.11", None, "3.11"),
        ("3.9", "3.9", "3.12", "3.12"),
        ("3.11", "3.11", "3.12", "3.12"),
        ("gone", "3.11", None, "3.11"),
        ("3.12", "3.9", None, "kept"),
        ("3.12", "3.11", "3.12", "kept"),
        ("3.12", "3.11", "3.9", "refused"),
        ("3.9", "3.9", None, "refused"),
    ],
)
def test_a_venv_of_the_wrong_python_is_remade(tmp_path, present, default, named, expected):
    for version in ("3.9", "3.11", "3.12"):
        (tmp_path / version).write_text(PYTHON.format(real=sys.executable, version=version.replace(".", ", ")))
        (tmp_path / version).chmod(0o755)
    (tmp_path / "python3").symlink_to(default)
    shutil.copy(Path(__file__).parents[2] / "Makefile", tmp_path)
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    python, own = tmp_path / ".venv" / "bin" / "python", tmp_path / ".venv" / "own"
    if present:
        python.parent.mkdir(parents=True)
        python.symlink_to(tmp_path / present)
        own.touch()
        own.with_name(".installed").touch()
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = call("make", ".venv/.installed", *[f"PYTHON={named}"] * bool(named), cwd=tmp_path, env=environment)
    assert ("is not Python 3.11 or later" in result.stderr) == bool(result.returncode) == (expected == "refused")
    assert own.exists() == (expected in ("kept", "refused"))
    assert python.read_text() == (tmp_path / (present if own.exists() else expected)).read_text()


@pytest.mark.parametrize(
    ("user", "programs", "installs", "warns"),
    [
        (0, {"apt-get": 0}, True, False),
        (0, {"apt-get": 100}, True, True),
        (0, {"apt-get": 0, "chromium": 0}, False, False),
        (0, {}, False, True),
        (1000, {"apt-get": 0}, False, True),
    ],
)
def test_only_root_installs_chromium_and_nobody_fails_without_it(tmp_path, user, programs, installs, warns):
    scripts = {name: f'echo "{name} $*"; exit {status}' for name, status in programs.items()} | {"id": f"echo {user}"}
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    shutil.copy(Path(__file__).parents[2] / "Makefile", tmp_path)
    result = call(shutil.which("make"), "chromium", cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert (result.returncode, "apt-get install" in result.stdout, "skipped" in result.stdout) == (0, installs, warns)
