import pytest

from panopose.evaluation.gains import compare, sentence


def row(one_image=None, completed=None, poses=(None,) * 3, wide=None, failed=0, truth=True):
    names = ["single_image_depth_mre", "rre_median_deg", "rtae_median_deg", "rse_median", "wide_right"]
    names = names if truth else ["vs_stereo_single_image_mre", *(f"vs_tracker_{name}" for name in names[1:])]
    values = dict(zip(names, [one_image, *poses, wide], strict=True)) | {"completed_depth_mre": completed}
    return {name: value for name, value in values.items() if value is not None} | {"pairs": 20, "failed_pairs": failed}


def said(has_solver=True, origin="untrained", **rows):
    return sentence(list(compare({name.replace("_", "-"): one for name, one in rows.items()}, has_solver, origin)))


def test_poses_that_the_tracker_gives_anyway_are_no_gain():
    assert said(
        trained=row(0.052, poses=(0.02, 0.2, 0.02)),
        base=row(0.088, poses=(0.04, 0.4, 0.04)),
        untrained=row(0.5, poses=(0.03, 0.3, 0.2)),
        stereo=row(poses=(0.01, 0.1, 0.01)),
    ) == (
        "Training cut the error of range from one image by 41% (0.052, base model 0.088); "
        "it added nothing to poses, where the tracker is best."
    )


@pytest.mark.parametrize(("has_solver", "part"), [(True, "solver"), (False, "network")])
def test_each_thing_is_credited_to_the_part_that_earns_it(has_solver, part):
    assert said(
        has_solver,
        trained=row(poses=(0.02, 0.2, 0.05), wide=0.9),
        untrained=row(poses=(0.0201, 0.15, 0.2), wide=0.2),
        five_point=row(poses=(0.05, 0.3, 0.001), wide=0.6),
    ) == (
        f"Training cut the error of scale by 75% (0.05, untrained {part} 0.2), and got more wide pairs right "
        f"(90%, five-point 60%); it added nothing to rotation or direction, where the untrained {part} is as good."
    )


def test_filling_stereos_holes_is_a_gain_only_over_what_another_network_fills_them_with():
    rows = {"trained": row(), "fitted": row(completed=0.02)}
    assert said(**rows, base=row(completed=0.02)) == (
        "Training added nothing to range from footage, where stereo with the base model is as good."
    )
    assert "of range from footage by 50% (0.02, stereo with the base model 0.04)" in said(
        **rows, base=row(completed=0.04)
    )


def test_harm_is_only_against_what_training_started_from():
    rows = {"trained": row(0.11), "base": row(0.05), "untrained": row(0.5)}
    assert said(**rows, start=row(0.1), origin="start") == (
        "Training raised the error of range from one image by 10% (0.11, starting model 0.1)."
    )
    assert said(**rows) == "Training added nothing to range from one image, where the base model is best."


def test_harm_to_poses_is_said_although_the_tracker_is_best_anyway():
    assert said(
        origin="base",
        trained=row(0.05, poses=(0.5, 0.6, None), wide=0.1),
        base=row(0.1, poses=(0.05, 0.5, None), wide=0.9),
        stereo=row(poses=(0.01, 0.1, None)),
    ) == (
        "Training cut the error of range from one image by 50% (0.05, base model 0.1); it raised the error of rotation "
        "by 900% (0.5°, base model 0.05°), and got fewer wide pairs right (10%, base model 90%); it added nothing to "
        "direction, where the tracker is best."
    )


def test_a_tracker_that_lost_many_pairs_sets_no_best():
    rows = {"trained": row(poses=(0.1, None, None)), "base": row(poses=(0.2, None, None))}
    assert "added nothing" in said(**rows, stereo=row(poses=(0.01, None, None), failed=2))
    assert "rotation by 50% (0.1°, base model 0.2°)" in said(**rows, stereo=row(poses=(0.01, None, None), failed=3))


def test_what_stands_in_for_truth_is_named():
    assert said(trained=row(0.1, wide=1, truth=False), base=row(0.2, wide=1, truth=False)).startswith(
        "With stereo's range and the tracker's poses in place of truth, training cut the error of range from one image"
    )
    rows = {name: row(error, truth=False) | row(wide=1) for name, error in {"trained": 0.1, "base": 0.2}.items()}
    assert said(**rows).startswith("With stereo's range in place of truth, training")
