"""What docs/architecture.md promises beyond the layers, which import-linter checks."""

import re
from collections import Counter
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = {file: file.read_text() for top in ("panopose", "storage", "flows") for file in (ROOT / top).rglob("*.py")}

RELEASED_NAMES = """
    panopose:load panopose.errors:PanoPoseError panopose.geometry.camera:Pinhole panopose.losses:reprojection_loss
    panopose.methods:METHODS panopose.methods.method:Method panopose.methods.method:Stage
    panopose.methods.monodepth2:MonoDepth2 panopose.metrics.alignment:align panopose.sync:solve
    panopose.sync:synchronise panopose.tracking.tracker:track_frames panopose.tracking.result:FrameRecord
    panopose.tracking.views:Picture panopose.training.batch:Batch panopose_storage.files:Entry
    panopose_storage.g2o:read_g2o panopose_storage.sources:KINDS panopose_storage.sources:Kind
    panopose_storage.sources.folder:ImageFolder panopose_storage.sources.folder:images_below
    panopose_storage.sources.folder:named panopose_storage.sources.folder:panoramas_of panopose_flows.track:track
    panopose_flows.aggregate.files:markdown panopose_flows.aggregate.reading:read_results
"""


@pytest.mark.parametrize("name", RELEASED_NAMES.split())
def test_a_name_that_released_docs_show_is_still_there(name):
    assert resolve_name(name)


def test_no_folder_has_more_than_ten_modules():
    counts = Counter(file.parent for file in SOURCE if not file.name.startswith("__"))
    assert {folder: count for folder, count in counts.items() if count > 10} == {}


def test_private_names_of_the_libraries_stay_in_their_files():
    imported = r"^\s*(from|import) (unittest|(ray|prefect|torch)\b.*[. ]_[a-zA-Z])"
    named = r"\b(ray|prefect|torch)(\.\w+)*(\._[a-z]| import (.*, )?_)|unittest\.mock"
    private = re.compile(f"{imported}|{named}", re.MULTILINE)
    found = {file.relative_to(ROOT).as_posix() for file, text in SOURCE.items() if private.search(text)}
    assert found - {"panopose/compile.py"} == {"flows/panopose_flows/runtime/compat.py"}
