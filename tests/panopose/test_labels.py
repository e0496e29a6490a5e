import numpy as np
import pytest

from panopose.stereo.ranges import RangeMap
from panopose.training.labels import reduced


@pytest.mark.parametrize("width", [128, 320, 512])
def test_a_label_invents_no_range_at_an_edge_or_beside_a_hole(width):
    ranges, confidence = np.ones((2, width // 2, width), np.float32)
    ranges[:, width // 2 + 1 :], confidence[: width // 4] = 4, 0.3
    ranges[:, 5] = confidence[:, 5] = 0
    found, levels = reduced(RangeMap(ranges, confidence))
    assert set(found.ravel().tolist()) == {0, 1, 4}
    assert ((found == 0) == (levels == 0)).all() and not levels[:, 5 * 256 // width].any()
    assert (levels[0, -1], levels[-1, -1]) == (77, 255)
