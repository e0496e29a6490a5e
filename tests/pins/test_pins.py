"""Training and tracking give the numbers that they gave before, up to rounding.

A change that is meant to move them renews them with `make pins`, and says why in its commit.
"""

import json

import numpy as np
import pytest

from tests.pins.measure import CURVES, POSES, loss_curve
from tests.pins.renew import file_of

# Each tolerance is at least five times what other kernels and other vector instructions were seen to change.
LOSS_TOLERANCE, NEAR_ZERO = 2e-3, 1e-7
LOOSER = {"ground": 1e-2, "panopose-paper": 1e-2}
GRADIENT_TOLERANCE = 3e-2
POSE_TOLERANCES = {"position_m": 1e-3, "rotation_deg": 2e-3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pins")


def pinned(name):
    return [json.loads(line) for line in file_of(name).read_text().splitlines()]


def check_curve(name, curve):
    for found, wanted in zip(curve, pinned(name), strict=True):
        where = f"step {wanted['step']} of {wanted['stage']}"
        assert found.pop("stage") == wanted.pop("stage")
        assert found.pop("gradient_norm") == pytest.approx(wanted.pop("gradient_norm"), rel=GRADIENT_TOLERANCE), where
        assert found == pytest.approx(wanted, rel=LOOSER.get(name, LOSS_TOLERANCE), abs=NEAR_ZERO), where


@pytest.mark.parametrize("name", CURVES)
def test_the_loss_curve_holds(name, folder):
    check_curve(name, loss_curve(name, folder))


@pytest.mark.parametrize("change", ["model.consistency=0.102", "train.max_gradient_norm=0.01"])
def test_a_small_change_to_training_breaks_the_curve(change, folder):
    with pytest.raises(AssertionError, match=r"step \d+ of"):
        check_curve("panopose", loss_curve("panopose", folder, [change]))


@pytest.mark.parametrize("name", POSES)
def test_the_poses_hold(name):
    found, wanted = POSES[name](), pinned(name)
    for key, tolerance in POSE_TOLERANCES.items():
        columns = ([row[key] for row in rows] for rows in (found, wanted))
        np.testing.assert_allclose(*columns, rtol=0, atol=tolerance, err_msg=key)
