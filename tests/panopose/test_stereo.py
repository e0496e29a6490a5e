"""Dense range from true poses and a few true points, against the renderer's range."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from panopose.frames.picture import Picture
from panopose.geometry.camera import Equirectangular, Pinhole, pixel_rays
from panopose.geometry.pose import invert, transform
from panopose.geometry.reframing import look_up
from panopose.jit import kernel
from panopose.render import Box, hall, render_frame, street, walk
from panopose.render.paths import avenue, drive
from panopose.stereo.neighbours import Viewpoints
from panopose.stereo.ranges import RangeMap
from panopose.stereo.sphere import sphere_of
from panopose.stereo.stereo import FILLED, Stereo
from panopose.tracking.observations import Observations
from panopose.tracking.result import Segment

PANORAMA, DASH = Equirectangular(384, 192), Pinhole(385, 129, 220, 220, 190, 60)
MIDDLE = 2


class Footage:
    """Five frames. Points are tracked only where there is texture."""

    def __init__(self, scene, T_world_camera, camera=PANORAMA, only_floor_has_texture=False):
        self.camera, self.images, self.ranges, points = camera, [], [], []
        rng = np.random.default_rng(0)
        for T in T_world_camera:
            image, range_ = render_frame(scene, T, camera)
            world, textured = transform(T, (pixel_rays(camera) * range_[..., None]).reshape(-1, 3)), range_ > 0
            if only_floor_has_texture:
                textured = np.abs(world[:, 1]).reshape(range_.shape) < 1e-3
                image = np.where(textured[..., None], image, render_frame(replace(scene, contrast=0), T, camera)[0])
            self.images.append((image + rng.normal(0, 1, image.shape)).clip(0, 255).astype(np.uint8))
            self.ranges.append(range_)
            points.append(rng.choice(world[textured.ravel()], 40))
        points = np.concatenate(points)
        seen = Observations.joined(self._seen(k, transform(invert(T), points)) for k, T in enumerate(T_world_camera))
        self.segment = Segment(np.arange(len(T_world_camera)), T_world_camera, points, observations=seen)

    def _seen(self, frame, points):
        (pixels, inside), distances = self.camera.project(points), np.linalg.norm(points, axis=1)
        tracks = np.flatnonzero(inside & (np.abs(look_up(self.ranges[frame], pixels) / distances - 1) < 0.05))
        return Observations.of(frame, tracks, points[tracks] / distances[tracks, None])

    def measured(self, place=MIDDLE, images=None, mask=None, **changes):
        stereo = Stereo(replace(self.segment, **changes), self.camera)
        return stereo.measure(place, lambda one: Picture((images or self.images)[one], mask))

    def checked(self):
        return Stereo(self.segment, self.camera).check(MIDDLE, self.measured)

    def score(self, found, where=True):
        """The mean relative error, and the share of the surface that has a range."""
        true = self.ranges[MIDDLE]
        surface = (true > 0) & where
        known = surface & (found.range > 0)
        return np.abs(found.range[known] / true[known] - 1).mean(), known.sum() / surface.sum()


@cache
def in_a_hall():
    return Footage(hall(1), walk(hall(1), 15)[::3])


def along(step, height=1.5):
    T_world_camera = np.tile(np.eye(4), (5, 1, 1))
    T_world_camera[:, :3, 3] = np.c_[np.arange(-2, 3)] * step + [0, -height, 0]
    return T_world_camera


@pytest.mark.parametrize("camera", [PANORAMA, DASH])
def test_the_map_shows_each_pixel_in_its_direction_and_nothing_beyond_the_view(camera):
    sphere = sphere_of(camera)
    image, far = sphere.rays[0] + 2 * sphere.rays[1], np.zeros_like(sphere.rays[0])
    texels = sphere.mapped(image)
    assert np.abs(sphere.look(texels, sphere.rays, np.zeros(3), far) - image)[2:-2, 2:-2].max() < 0.01
    assert np.isnan(sphere.look(texels, -sphere.rays, np.zeros(3), far)).all() != camera.wraps


def test_a_textured_hall_is_measured_at_the_seam_too():
    footage = in_a_hall()
    found = footage.checked()
    for where in (True, np.roll(np.arange(PANORAMA.width) < 6, -3)):
        error, share = footage.score(found, where)
        assert error < 0.025 and share > 0.88
    assert found.range.dtype == found.confidence.dtype == np.float32
    assert ((found.range > 0) == (found.confidence > 0)).all() and found.confidence.max() <= 1


def test_bare_walls_and_the_ceiling_are_filled_from_their_edges_and_marked_as_less_sure():
    walls = [Box((x, -1.3, z), size, 0) for x, z, size in [(-2, 0, (0.1, 3, 9)), (2.6, 0, (0.1, 3, 9))]]
    walls += [Box((0, -1.3, z), (9, 3, 0.1)) for z in (-2.8, 3.2)]
    room = replace(hall(4), boxes=(Box((0, 0.5, 0), (9, 1, 9)), Box((0, -3.1, 0), (9, 1, 9)), *walls))
    footage = Footage(room, along([0.08, 0, 0.2]), only_floor_has_texture=True)
    found, upper_half = footage.checked(), np.c_[np.arange(PANORAMA.height) < PANORAMA.height // 2]
    error, share = footage.score(found, upper_half)
    assert error < 0.04 and share > 0.85
    assert np.median(found.confidence[:96]) <= FILLED < np.median(found.confidence[130:])


def test_a_dash_camera_sees_the_road_and_the_unmasked_sky_is_no_ceiling():
    footage = Footage(avenue(), drive([1.0] * 4), DASH)
    found = footage.checked()
    error, share = footage.score(found, np.c_[np.arange(DASH.height) > 80])
    assert error < 0.02 and share > 0.85
    assert (found.range[footage.ranges[MIDDLE] == 0] > 0).mean() < 0.3


def test_the_sky_over_a_walk_has_no_range_without_a_mask():
    footage = Footage(street(0), walk(street(0), 20)[::4])
    assert (footage.checked().range[footage.ranges[MIDDLE] == 0] > 0).mean() < 0.12


def test_the_ground_is_found_between_frames_twice_its_distance_apart():
    footage = Footage(replace(street(0), boxes=street(0).boxes[:1]), along([0.5, 0, 3.0]))
    error, share = footage.score(footage.measured(), footage.ranges[MIDDLE] < 6)
    assert error < 0.02 and share > 0.7


def test_what_is_masked_has_no_range_and_no_say():
    footage, mask = in_a_hall(), np.ones((PANORAMA.height, PANORAMA.width), bool)
    mask[110:, :60] = mask[110:, -40:] = False
    first, second = (
        footage.measured(
            images=[np.where(mask[..., None], image, np.uint8(grey)) for image in footage.images], mask=mask
        )
        for grey in (0, 255)
    )
    assert np.array_equal(first.range, second.range) and not first.range[~mask].any()
    assert footage.score(first, mask)[1] > 0.9


def test_neither_the_unit_nor_the_exposure_matters():
    footage = in_a_hall()
    T_world_camera = footage.segment.T_world_camera.copy()
    T_world_camera[:, :3, 3] *= 1000
    darker = [(image * (1 - 0.1 * k)).astype(np.uint8) for k, image in enumerate(footage.images)]
    found = footage.measured(images=darker, T_world_camera=T_world_camera, points=footage.segment.points * 1000)
    error, share = footage.score(RangeMap(found.range / 1000, found.confidence))
    assert error < 0.03 and share > 0.9


def test_a_range_that_other_frames_see_through_is_dropped():
    footage = in_a_hall()
    ranges = [range_.astype(np.float32) for range_ in footage.ranges]
    ranges[MIDDLE][120:150, 100:150] *= 0.8
    found = Stereo(footage.segment, PANORAMA).check(MIDDLE, lambda k: RangeMap(ranges[k], np.ones_like(ranges[k])))
    assert not found.range[120:150, 100:150].any()
    assert footage.score(found)[1] > 0.93


def test_a_camera_that_only_turns_and_frames_that_show_nothing_have_no_range():
    footage = in_a_hall()
    turning = footage.segment.T_world_camera.copy()
    turning[:, :3, 3] = 0
    assert not footage.measured(T_world_camera=turning).range.any()
    assert not footage.measured(mask=np.zeros((PANORAMA.height, PANORAMA.width), bool)).range.any()
    assert not footage.measured(points=np.zeros((0, 3)), observations=Observations.joined([])).range.any()
    assert not footage.measured(images=[np.full_like(footage.images[0], 90)] * 5).range.any()


@pytest.mark.parametrize("step", [0.004, 0.02, 0.1])
def test_neighbours_are_chosen_by_angle_whatever_the_pace_and_not_across_a_guessed_scale(step):
    count, rays = round(4 / step), pixel_rays(Equirectangular(8, 4)).reshape(-1, 3)
    T_world_camera = np.tile(np.eye(4), (count, 1, 1))
    T_world_camera[:, 2, 3] = step * np.arange(count)
    points = (T_world_camera[:, None, :3, 3] + 3 * rays).reshape(-1, 3)
    seen = Observations.of(np.arange(count).repeat(len(rays)), np.arange(len(points)), np.tile(rays, (count, 1)))
    segment, row = Segment(np.arange(count), T_world_camera, points, observations=seen), count // 2
    angles = np.degrees((np.array(Viewpoints(segment).neighbours(row)) - row) * step / 3)
    assert angles == pytest.approx([-3.5, 3.5, -11, 11], abs=2)
    assert min(Viewpoints(replace(segment, guessed_scale=(row,))).neighbours(row)) > row


def test_a_van_that_drives_ahead_gets_no_range_from_beyond_the_road():
    footage, vans = Footage(avenue(), T_world_camera := drive([1.0] * 4), DASH), []
    for k, T in enumerate(T_world_camera):
        still = T.copy()
        still[2, 3] -= 0.7 * k  # the van keeps its texture
        image, range_ = render_frame(replace(avenue(), boxes=(Box((0, -1, 8), (2, 2, 2)),)), still, DASH)
        footage.images[k] = np.where(range_[..., None] > 0, image, footage.images[k])
        vans.append(range_)
    on_van = vans[MIDDLE] > 0
    too_far = [
        (footage.measured(camera_height=height).range > 2 * vans[MIDDLE])[on_van].mean() for height in (None, 1.65)
    ]
    assert too_far[0] > 0.3 and too_far[1] < 0.05


def test_a_loop_is_compiled_where_nothing_can_be_cached():
    loop = eval("lambda x: 2 * x")  # as in a read-only installation, Numba finds no folder for it
    assert kernel(loop)(4) == 8
