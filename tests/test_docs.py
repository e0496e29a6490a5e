"""The manual's links lead somewhere, and its examples work.

Every `panopose` command in an `sh` block is parsed. The slow test also runs those, and the `python` blocks, among the
files of `tests/stand_ins.py`. A block that is fenced as `sh no-run` or `python no-run` is only parsed.
"""

import ast
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import ray
from markdown_it import MarkdownIt

from panopose_flows.cli import app
from panopose_flows.studies.study import read_study
from panopose_flows.studies.trials import make_trials
from tests.flows.running import PANOPOSE, TINY, succeed
from tests.stand_ins import write_stand_ins

ROOT = Path(__file__).parents[1]
PAGES = sorted(file.relative_to(ROOT).as_posix() for pattern in ("*.md", "docs/*.md") for file in ROOT.glob(pattern))
TESTED_ELSEWHERE = {"docs/extending.md"}
FINISHED_RUN = ["run", "walks/", "--out", "runs/walks"]
WITH_PRESET = {"demo", "run", "preprocess", "ablate"}


def tokens(file):
    return MarkdownIt("commonmark").enable("table").parse(file.read_text())


def links(file):
    for block in tokens(file):
        for one in [block, *(block.children or [])]:
            if one.type.startswith("html"):
                yield from re.findall(r'(?:href|src)="([^"]+)"', one.content)
            elif target := one.attrGet("href") or one.attrGet("src"):
                yield target


def anchors(file):
    """As GitHub makes them of headings."""
    found = tokens(file)
    headings = (found[k + 1].children for k, one in enumerate(found) if one.type == "heading_open")
    titles = ("".join(part.content for part in parts).lower() for parts in headings)
    return {re.sub(r"[^\w\- ]", "", title).replace(" ", "-") for title in titles}


def blocks(page, *kinds):
    return [one for one in tokens(ROOT / page) if one.type == "fence" and one.info in kinds]


def commands(block):
    """The arguments of each `panopose` in it, up to the shell's next operator."""
    for line in block.content.replace("\\\n", " ").splitlines():
        if found := re.match(r"(?:[A-Z_]+=\S+ +)*(?:\S*/)?panopose (.*)", line):
            words = shlex.split(found[1], comments=True)
            yield words[: next((k for k, word in enumerate(words) if word in {"&", "&&", "|", ">"}), None)]


def local_commands(page):
    return [arguments for block in blocks(page, "sh") for arguments in commands(block)]


def with_tiny_preset(arguments):
    if "--preset" in arguments:
        at = arguments.index("--preset")
        arguments = arguments[:at] + arguments[at + 2 :]
    return arguments + TINY * (arguments[0] in WITH_PRESET)


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    file, broken = ROOT / page, []
    for link in map(urlsplit, links(file)):
        target = file.parent / unquote(link.path) if link.path else file
        if not link.scheme and not (target.exists() and (not link.fragment or link.fragment in anchors(target))):
            broken.append(link.geturl())
    assert broken == []


def test_the_pages_that_code_names_exist():
    patterns = ["*.yaml", "cluster/*", "fitting/*.py", "panopose/**/*.py", "storage/**/*.py", "flows/**/*.py"]
    files = [file for pattern in patterns for file in ROOT.glob(pattern) if file.is_file()]
    named = {(file, page) for file in files for page in re.findall(r"\bdocs/[\w-]+\.md", file.read_text())}
    assert named
    assert [f"{file.name}: {page}" for file, page in named if page not in PAGES] == []


@pytest.mark.parametrize("page", PAGES)
def test_examples_parse(page):
    for block in blocks(page, "sh", "sh no-run"):
        for arguments in commands(block):
            command, _, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
            assert command.__name__ == arguments[0].replace("-", "_")
    for block in blocks(page, "python", "python no-run"):
        ast.parse(block.content)


def test_the_study_of_the_papers_page_is_valid(tmp_path):
    [block] = blocks("docs/papers.md", "yaml")
    (file := tmp_path / "study.yaml").write_text(block.content)
    assert make_trials(read_study(str(file))[1], "tiny", [], "equirectangular")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    write_stand_ins(folder := tmp_path_factory.mktemp("docs"))
    (folder / "runs").mkdir()
    return folder


@pytest.fixture
def shell(ray_cluster, stand_ins):
    """Where and how a page's examples run. Of their results, only `runs/` stays for the next page, to save time."""
    before = set(stand_ins.iterdir())
    yield {"cwd": stand_ins, "env": os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}}
    for made in set(stand_ins.iterdir()) - before:
        shutil.rmtree(made) if made.is_dir() else made.unlink()


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page not in TESTED_ELSEWHERE and (local_commands(page) or blocks(page, "python"))],
)
def test_local_examples_run(page, shell):
    lines, script = local_commands(page), "\n".join(block.content for block in blocks(page, "python"))
    needs_run = FINISHED_RUN[-1] in re.sub("#.*", "", script) + str(lines) and FINISHED_RUN not in lines
    for arguments in [FINISHED_RUN] * needs_run + lines:
        succeed(PANOPOSE, *with_tiny_preset(arguments), **shell)
        assert "--out" not in arguments or (shell["cwd"] / arguments[arguments.index("--out") + 1]).exists()
    if script:
        succeed(sys.executable, "-c", script, **shell)
