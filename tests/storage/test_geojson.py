"""The placed parts, for a map."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from panopose.errors import PanoPoseError
from panopose.tracking.result import Source
from panopose_storage.exports import Scene
from tests.exporting import write_export
from tests.receivers import segment_along, tracked_of

EAST = segment_along(np.arange(6)[:, None] * np.array([111.3195, 0, 0]), unit=1, heading=0)
"""A thousandth of a degree a frame, on the equator."""


def features(folder, *segments, **keywords):
    footage = SimpleNamespace(location="/clip")
    main, *others = (Scene(footage, tracked_of(range(6), one, **keywords), dense=None) for one in segments)
    write_export("geojson", replace(main, others=tuple(others)), folder, lambda *_: None)
    return json.loads((folder / "path.geojson").read_text())["features"]


def test_a_line_for_each_source_and_a_point_for_each_photo(tmp_path):
    sources = Source("walk", range(4), None), Source("tour", range(4, 6), None)
    line, _, photo = features(tmp_path, EAST, replace(EAST, origin=(0, 8, np.nan), photos=(4, 5)), sources=sources)
    assert (line["geometry"]["type"], line["properties"]) == ("LineString", {"source": "walk", "part": 2})
    np.testing.assert_allclose(line["geometry"]["coordinates"], [[8 + k / 1000, 0] for k in range(4)], atol=1e-7)
    assert photo["properties"] == {"source": "tour", "part": 2, "name": "5.jpg"}
    assert photo["geometry"] == {"type": "Point", "coordinates": pytest.approx([8.005, 0])}


def test_a_path_is_cut_at_the_date_line(tmp_path):
    [line] = features(tmp_path, replace(EAST, origin=(0, 179.9975, 0)))
    west, east = line["geometry"]["coordinates"]
    assert (line["geometry"]["type"], west[-1], east[0], len(west)) == ("MultiLineString", [180, 0], [-180, 0], 4)


def test_it_needs_a_placed_part(tmp_path):
    with pytest.raises(PanoPoseError, match="needs a part that GPS has placed"):
        features(tmp_path, EAST)
