"""What a drive's augmentation and further views rest on: the road stays where it is."""

import numpy as np
import pytest
import torch

from panopose.geometry.camera import Pinhole, pixel_rays
from panopose.inference.views import whole_range
from panopose.training.augment import crowd, zoom
from panopose.training.batch import Batch
from panopose.training.labels import DRIVE_VIEW, LABEL

RAYS = pixel_rays(DRIVE_VIEW)
ROAD = RAYS[..., 1] > 0.08


def road(camera):
    """Its range in camera heights."""
    return 1 / pixel_rays(camera)[..., 1].clip(min=0.01)


def batch_of(range_, grey, count=8):
    labels = np.zeros((count, 2), LABEL)
    labels["range"], labels["confidence"], labels["in_heights"] = range_, 255, True
    images = torch.tensor(grey, dtype=torch.float32).expand(count, 2, 3, *range_.shape)
    generators = list(map(np.random.default_rng, range(count)))
    return Batch(images, images[:, :, 0] >= 0, DRIVE_VIEW, generators, labels)


def test_a_zoom_brings_a_wall_nearer_and_leaves_the_road():
    batch, M_new_old = zoom(batch_of(np.minimum(road(DRIVE_VIEW), 30 / RAYS[..., 2]), 0), (1, -1.5), among=2)
    assert set(M_new_old[:, 0, 0].tolist()) == {1, -1}
    for range_, M in zip(batch.labels["range"][:, 0], M_new_old.numpy(), strict=True):
        assert np.allclose(range_[ROAD], road(DRIVE_VIEW)[ROAD], rtol=0.05)
        assert np.allclose((range_ * RAYS[..., 2])[:40], 30 * M[2, 2], rtol=0.01)


def test_only_what_stands_on_the_road_is_put_into_another_frame_and_keeps_its_depth():
    is_car = (np.abs(RAYS[..., 0]) < 0.15) & (RAYS[..., 1] > 0) & (RAYS[..., 1] < RAYS[..., 2] / 5)
    with_car = np.where(is_car, 5 / RAYS[..., 2], road(DRIVE_VIEW))
    batch, fitted = crowd(batch_of(road(DRIVE_VIEW), 0), batch_of(with_car, 0.5 + is_car / 2))
    grey, depth = batch.images[:, :, 0].numpy(), fitted.ranges.numpy() * RAYS[..., 2]
    assert np.mean(grey == 0.5) < 1e-3 and np.allclose(depth[grey == 1], 5, rtol=0.01)
    assert np.allclose((fitted.ranges.numpy() / road(DRIVE_VIEW))[grey == 0], 1, rtol=0.01)
    assert len({one.any(0).argmax() for one in (grey == 1).reshape(-1, *is_car.shape)}) > 4


@pytest.mark.parametrize(
    "camera",
    [
        Pinhole(416, 128, 242, 242, 208, 60),
        Pinhole(320, 180, 400, 400, 160, 90),
        Pinhole(320, 180, 140, 140, 150, 80, (-0.2, 0.03)),
        Pinhole(320, 180, 135, 135, 160, 90, is_fisheye=True),
    ],
)
def test_a_network_that_knows_the_road_in_one_view_gives_it_in_all_of_any_camera(camera):
    image = np.zeros((camera.height, camera.width, 3), np.uint8)
    found = whole_range(lambda _: road(DRIVE_VIEW).astype(np.float32), image, camera, DRIVE_VIEW, (1, -1.5))
    x, y, z = np.moveaxis(pixel_rays(camera), -1, 0)
    seen = (y > 0.1) & (np.abs(x) < 2.9 * z) & (y < z)
    assert np.percentile(np.abs(found / road(camera) - 1)[seen], 99) < 0.03
