"""The plumbing of range: its threads, its kept form, and its way back to the tracked size."""

from collections import Counter, defaultdict

import cv2
import numpy as np
import pytest

from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular
from panopose.stereo.ranges import RangeMap
from panopose_storage.exports.dense import pipeline
from panopose_storage.exports.dense.kept import KeptFrames, packed, unpacked
from panopose_storage.exports.dense.pipeline import Job, Step, pipelined
from panopose_storage.exports.depth import enlarged


def sums(places, count, made):
    """A job sums the steps beside it, and a step the pictures three away. A picture holds its place."""

    def near(place, gap):
        return [one for one in (place - gap, place + gap) if 0 <= one < count]

    def decode(wanted):
        made["decoded"].append(wanted)
        return iter(wanted)

    def picture(place, frame):
        made["pictures"].append(frame)
        return np.full(100, place % 50, np.uint8)

    def step(place):
        return Step(near(place, 3), lambda of: made["steps"].append(place) or sum(map(of, near(place, 3))))

    def job(place):
        return Job([], lambda _, of: sum(int(of(one)[-1]) for one in near(place, 1)), near(place, 1))

    expected = [sum(far % 50 for one in near(place, 1) for far in near(one, 3)) for place in places]
    return pipelined(list(map(job, places)), decode, picture, step, lambda: made["advances"].append(1)), expected


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("places", [range(200), [0, 2, 100], []])
def test_all_that_is_needed_is_made_once_and_nothing_else(monkeypatch, threads, places):
    monkeypatch.setattr(pipeline, "thread_count", lambda: threads)
    results, expected = sums(places, 200, made := defaultdict(list))
    assert list(results) == expected
    assert len(made["advances"]) == len(places)
    assert made["decoded"] == [sorted(set(made["pictures"]))]
    assert {*Counter(made["pictures"]).values(), *Counter(made["steps"]).values()} <= {1}
    assert set(made["steps"]) == {one for place in places for one in (place - 1, place + 1) if 0 <= one < 200}


def test_the_temporary_file_does_not_grow_with_the_footage(monkeypatch):
    slots, put = set(), pipeline.Slots.put
    monkeypatch.setattr(pipeline, "thread_count", lambda: 2)
    monkeypatch.setattr(pipeline.Slots, "put", lambda self, slot, array: slots.add(slot) or put(self, slot, array))
    list(sums(range(500), 500, defaultdict(list))[0])
    assert len(slots) < 20


def test_a_failure_reaches_the_caller_and_the_libraries_get_their_threads_back():
    def picture(place, frame):
        raise PanoPoseError("damaged")

    before = cv2.getNumThreads()
    with pytest.raises(PanoPoseError, match="damaged"):
        list(pipelined([Job([place], lambda *_: None) for place in range(50)], iter, picture))
    assert cv2.getNumThreads() == before


def test_a_kept_map_comes_back_as_it_was(tmp_path):
    range_ = np.float32([[0, np.nan, 1e-3, 0.5, 7.3, 5e4]])
    kept = KeptFrames(tmp_path / "range")
    kept.write(4, packed(RangeMap(range_, np.float32([[1, 1, 0, 1e-4, 0.2, 1]]))))
    found = unpacked(kept.read(4))
    np.testing.assert_allclose(found.range, np.nan_to_num(range_), rtol=2e-4)
    np.testing.assert_allclose(found.confidence * 255, [[0, 0, 0, 1, 51, 255]], atol=1e-4)
    assert kept.among(range(9)) == {4}
    (kept.folder / "000004.png").write_bytes(b"")
    with pytest.raises(PanoPoseError, match="damaged"):
        kept.read(4)


@pytest.mark.parametrize("width", [128, 170])
def test_enlarging_is_smooth_on_a_surface_and_invents_nothing_at_edges_and_holes(width):
    def slanted(width):
        return np.tile(1 / (0.05 + (np.arange(width) + 0.5) / width), (width // 2, 1)).astype(np.float32)

    range_ = slanted(64)
    range_[20:], range_[5:8, 30:35] = 50, 0
    found, true = enlarged(range_, Equirectangular(width, width // 2)), slanted(width)
    scale = width / 64
    inside = np.s_[round(11 * scale) : round(18 * scale), 4:-4]
    np.testing.assert_allclose(found[inside], true[inside], rtol=1e-3)
    on_a_surface = (np.abs(found / true - 1) < 0.15) | np.isclose(found, 50)
    hole = np.zeros_like(on_a_surface)
    hole[int(5 * scale) : int(np.ceil(8 * scale)), int(30 * scale) : int(np.ceil(35 * scale))] = True
    assert np.array_equal(found == 0, hole)
    assert on_a_surface[~hole].all()
