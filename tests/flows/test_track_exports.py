import os

import cv2
import numpy as np
import pycolmap
import pytest
from evo.tools.file_interface import read_kitti_poses_file

from tests.flows.running import PANOPOSE, succeed


def test_pycolmap_opens_both_exports_of_real_footage(shared_data, tmp_path):
    options = ["--export", "colmap,colmap-pinhole,kitti", "--set", "depth_width=256", "--set", "auto_mask=false"]
    succeed(PANOPOSE, "track", shared_data / "pano/flat", "--out", tmp_path, *options)
    for name, images in (("colmap", 11), ("colmap-pinhole", 11 * 12)):
        model = pycolmap.Reconstruction(tmp_path / name / "sparse/0")
        model.update_point_3d_errors()
        assert model.num_reg_images() == len(list((tmp_path / name / "images").iterdir())) == images
        assert model.num_points3D() >= 500
        assert model.compute_mean_reprojection_error() < 2
    assert read_kitti_poses_file(tmp_path / "kitti/poses.txt").num_poses == 11


@pytest.mark.slow
def test_a_real_operator_is_masked_once_dinov2_is_there(shared_data, tmp_path):
    out, nothing_cached = tmp_path / "out", {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    options = ["--out", out, "--export", "nerfstudio,depth", "--set", "width=1024", "--set", "depth_width=256"]
    command = [PANOPOSE, "track", shared_data / "pano/campus-walk", *options]
    assert "People were not masked" in succeed(*command, env=os.environ | nothing_cached).stdout
    assert "People were not masked" not in succeed(*command).stdout
    mask = cv2.resize(cv2.imread(str(min((out / "nerfstudio/masks").iterdir())), cv2.IMREAD_GRAYSCALE), (1024, 512))
    range_ = np.load(out / "depth/000000.npy")
    assert mask[480:].mean() < 25 and mask[:256].mean() > 250
    assert range_.any() and not range_[mask == 0].any() and not range_[:40].any()
