"""Placing a model by fixes, on made-up paths."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from panopose.geometry.camera import Pinhole
from panopose.geometry.pose import angle_between, pose_from
from panopose.gps import Fixes, geodetic, georeference
from panopose.gps.earth import from_map, to_geodetic, to_world
from tests.receivers import EPOCH, HOME, log_of, logged, route, segment_along, tracked_of, wander

TIMES, CENTRES = route(100)


def placed(fixes, segment=None, times=TIMES, **keywords):
    tracked = tracked_of(times, segment or segment_along(CENTRES), **keywords)
    result, sentences = georeference(tracked, [(range(len(times)), fixes)])
    return result.segments[0], " ".join(sentences)


def rms(errors):
    return np.sqrt(np.square(errors).sum(axis=1).mean())


def on_earth(segment, home=HOME):
    return to_world(geodetic(segment), home)


def offset_in(sentences):
    return float(re.search(r"--gps-offset (-?[\d.]+)", sentences)[1])


def ray_errors_deg(segment):
    seen = segment.observations
    T = segment.T_world_camera[np.searchsorted(segment.frames, seen.frame)]
    rays = np.einsum("nij,nj->ni", T[:, :3, :3], seen.ray)
    return np.degrees(angle_between(rays, segment.points[seen.track] - T[:, :3, 3]))


def photos_of(centres, fixes):
    names = tuple(f"{k}.jpg" for k in range(len(centres)))
    segment = replace(segment_along(centres), photos=tuple(range(len(centres))))
    taken = {name: 30.0 * k for k, name in enumerate(names)}
    return Fixes("tour", to_geodetic(fixes, HOME), names=names, taken=taken), segment, np.arange(len(centres))


def test_the_world_is_east_down_and_north():
    """A degree of latitude is 111,210 m there, and one of longitude 73,157 m."""
    places = to_geodetic(np.array([[0, 0, 111.21], [73.157, 0, 0], [0, -5, 0]]), HOME)
    np.testing.assert_allclose((places - HOME) * [1000, 1000, 1], [[1, 0, 0], [0, 1, 0], [0, 0, 5]], atol=2e-3)


def test_no_fixes_change_nothing():
    tracked = tracked_of(TIMES, segment_along(CENTRES))
    result, sentences = georeference(tracked, [(range(len(TIMES)), None)])
    assert result is tracked and not sentences


@pytest.mark.parametrize("home", [HOME, (-16.8, 179.9995, 3), (89.999, 40, 0), (-89.9, -120, 2800)])
def test_exact_fixes_give_metres_and_north_anywhere(home):
    home = np.array(home)
    segment, _ = placed(log_of(*logged(TIMES, CENTRES, noise=0), home))
    assert np.abs(segment.T_world_camera[:, :3, 3] - CENTRES).max() < 0.3
    assert np.abs(on_earth(segment, home) - CENTRES).max() < 0.3
    np.testing.assert_allclose(segment.T_world_camera[0, :3, 3], 0, atol=1e-9)
    assert np.degrees(angle_between(segment.T_world_camera[0, :3, 2], CENTRES[1])) < 0.1


@pytest.mark.parametrize("memory", [5, 60])
def test_wandering_fixes_neither_bend_nor_tilt_a_good_track(memory):
    times, points = logged(TIMES, CENTRES, noise=(3, 15, 3), memory=memory)
    segment, said = placed(log_of(times + 2, points, clock=EPOCH))
    assert offset_in(said) == pytest.approx(2, abs=0.5)
    assert "rejects" in said
    steps = np.linalg.norm(np.diff(segment.T_world_camera[:, :3, 3], axis=0), axis=1)
    assert np.std(steps / np.linalg.norm(np.diff(CENTRES, axis=0), axis=1)) < 0.01
    assert segment.T_world_camera[:, 1, 1].min() > np.cos(np.radians(0.01))
    assert rms((on_earth(segment) - CENTRES)[:, ::2]) < 5


def test_drift_of_scale_and_heading_is_held_and_the_points_move_along():
    times, centres = route(400, seed=3)
    segment, _ = placed(log_of(*logged(times, centres)), segment_along(centres, growth=0.6, veer=0.3), times)
    assert rms((on_earth(segment) - centres)[:, ::2]) < 5
    assert ray_errors_deg(segment).max() < 0.15


@pytest.mark.parametrize(("clock", "offset"), [(None, 1000), (1000 - 7203, 7203), (-1e8, 1000), (3000, -2000)])
def test_a_clip_is_found_in_an_hour_whatever_its_clock_says(clock, offset):
    times, centres = route(3600)
    clip = segment_along(centres[2000:2201])
    fixes = log_of(*logged(times, centres, jumps=40), clock=clock and EPOCH + clock)
    found, said = placed(fixes, clip)
    assert offset_in(said) == pytest.approx(offset, abs=0.5)
    given, _ = placed(replace(fixes, offset=offset_in(said)), clip)
    assert rms(on_earth(found) - on_earth(given)) < 1


def test_an_offset_beside_the_log_is_named():
    segment, said = placed(log_of(*logged(TIMES, CENTRES), offset=500))
    assert segment.origin is None and "2024-05-17 09:38:20" in said


@pytest.mark.parametrize("shape", ["straight", "laps"])
def test_an_offset_that_the_shape_cannot_tell_needs_a_clock(shape):
    times = np.arange(1201) / 2
    laps = 150 * np.cos(times / 20) + 40j * np.sin(times / 20) + 30 * np.exp(1j * times / 10)
    centres = from_map(8 * times + 0j if shape == "straight" else laps, 0 * times)
    fixes, clip = log_of(*logged(times, centres)), segment_along(centres[400:601])
    segment, said = placed(fixes, clip)
    assert segment.origin is None and "no clock decides" in said
    segment, said = placed(replace(fixes, clock=EPOCH + 200), clip)
    assert offset_in(said) == pytest.approx(0, abs=1) and "camera's clock" in said


def test_gaps_and_stale_fixes_are_not_bridged():
    times, centres = route(240)
    ticks, points = logged(times, centres, noise=0.5, jumps=0)
    points[150:180] = points[150]
    kept = (ticks < 40) | (ticks > 100)
    segment, said = placed(log_of(ticks[kept], points[kept]), segment_along(centres), times)
    assert rms(on_earth(segment) - centres) < 1
    assert int(re.search(r"by (\d+) fixes", said)[1]) <= kept.sum() - 25 and "rejects" not in said


def test_the_log_of_another_drive_is_not_used():
    for seed in range(1, 4):
        segment, said = placed(log_of(*logged(*route(100, seed)), offset=0))
        assert segment.origin is None and "do not have the shape" in said


def test_frames_without_times_are_not_paired():
    assert "no times" in placed(log_of(*logged(TIMES, CENTRES), is_timed=False))[1]


def test_a_standing_camera_is_not_placed():
    still = replace(segment_along(CENTRES), T_world_camera=np.tile(np.eye(4), (len(TIMES), 1, 1)))
    assert "does not move" in placed(log_of(*logged(TIMES, 0 * CENTRES)), still)[1]


@pytest.mark.parametrize("junk", ["scattered", "wandering", "stale"])
def test_the_fixes_of_a_house_tour_change_nothing(junk):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        centres = from_map(np.cumsum(2 * np.exp(1j * np.cumsum(rng.normal(size=11)))), np.zeros(11))
        errors = {"scattered": 5 * wander(rng, 11, 30, 1), "wandering": 20 * wander(rng, 11, 30, 300)}
        fixes, segment, times = photos_of(centres, centres + errors.get(junk, -centres))
        found, said = placed(fixes, segment, times)
        assert found is segment and said.startswith("GPS does not place the model")


def test_photos_in_any_order_are_placed_despite_junk_among_their_fixes():
    rng = np.random.default_rng(0)
    centres = rng.permutation(CENTRES[::8])
    errors = 2 * rng.normal(size=centres.shape)
    errors[:4] += [[300, 0, 0], [0, 0, 60], [2e6, 0, 0], [-90, 0, 0]]
    fixes, segment, times = photos_of(centres, centres + errors)
    fixes.geodetic[:, 2] = np.nan
    found, said = placed(fixes, segment, times)
    assert "rejects 4 more" in said and np.isnan(geodetic(found)[:, 2]).all()
    assert rms((on_earth(found) - centres)[:, ::2]) < 2


def test_photos_with_times_pair_with_a_log():
    times, centres = route(900, speed=1.4)
    rows = np.sort(np.random.default_rng(0).choice(np.arange(200, 1600), 30, replace=False))
    _, segment, indices = photos_of(centres[rows], centres[rows])
    taken = {f"{k}.jpg": EPOCH + 3600 + times[row] for k, row in enumerate(rows)}
    clock = min(taken.values())
    found, said = placed(log_of(*logged(times, centres), taken=taken, clock=clock, start=clock), segment, indices)
    assert offset_in(said) == pytest.approx(-3600, abs=2)
    assert rms((on_earth(found) - centres[rows])[:, ::2]) < 4


def test_joined_sources_stay_together_though_their_fixes_disagree():
    count, centres = len(TIMES), np.vstack([CENTRES, CENTRES[::-1]])
    segment = replace(segment_along(centres), pairs=tuple((k, 2 * count - 1 - k) for k in range(0, count, 20)))
    logs = [log_of(*logged(TIMES, path, seed, memory=60)) for seed, path in enumerate([CENTRES, CENTRES[::-1]])]
    sources = [(range(count), logs[0]), (range(count, 2 * count), logs[1])]
    result, _ = georeference(tracked_of(np.r_[TIMES, TIMES], segment), sources)
    there, back = np.split(on_earth(result.segments[0]), 2)
    assert np.linalg.norm(there - back[::-1], axis=1).max() < 0.1
    assert rms((there - CENTRES)[:, ::2]) < 4


def test_each_part_is_placed_on_its_own():
    def part(frames, **keywords):
        own = segment_along(CENTRES[frames], **keywords)
        seen = replace(own.observations, frame=own.observations.frame + frames[0])
        return replace(own, frames=frames, observations=seen, camera_height=0.2)

    parts = part(np.arange(110)), part(np.arange(110, 198), unit=3, heading=-1), part(np.arange(198, 201))
    result, _ = georeference(tracked_of(TIMES, *parts), [(range(201), log_of(*logged(TIMES, CENTRES, noise=0.3)))])
    for one in result.segments[:2]:
        assert rms(on_earth(one) - CENTRES[one.frames]) < 1
    assert result.is_metric and result.segments[0].camera_height == pytest.approx(2, rel=0.01)
    assert (result.segments[2].origin, result.segments[2].camera_height) == (None, None)


@pytest.mark.parametrize(("unit", "tolerance"), [(1, 0.005), (1.3, 0.04)])
def test_the_height_gives_metres_as_far_as_the_fixes_agree(unit, tolerance):
    times, centres = route(300, speed=1.4)
    own = replace(segment_along(centres, unit), camera_height=1.6)
    segment, said = placed(log_of(*logged(times, 1.01 * centres, noise=(3, 5, 3))), own, times, is_metric=True)
    assert segment.camera_height == pytest.approx(1.6 / unit, rel=tolerance)
    assert ("times what the camera's height gave" in said) == (unit != 1)


@pytest.mark.parametrize("is_straight", [False, True])
def test_a_drive_uphill_is_levelled_and_not_rolled(is_straight):
    centres = from_map(np.cumsum(4 + 2 * np.sin(TIMES / 5)) - 4 + 0j, 0 * TIMES) if is_straight else CENTRES
    own, hill = segment_along(centres, heading=0), Rotation.from_rotvec([0.07, 0, 0]).as_matrix()
    T = own.T_world_camera
    true = pose_from(hill @ T[:, :3, :3], centres @ hill.T)
    segment, _ = placed(log_of(*logged(TIMES, true[:, :3, 3])), own, camera=Pinhole(200, 100, 90, 90, 100, 50))
    assert np.degrees(angle_between(segment.T_world_camera[:, :3, 1], true[:, :3, 1])).max() < (1 if is_straight else 2)


@pytest.mark.slow
def test_a_hundred_thousand_frames():
    times, centres = route(3334, rate=30)
    fixes = log_of(*logged(times, centres, rate=10, jumps=30))
    segment, _ = placed(fixes, segment_along(centres, growth=1, veer=0.5), times)
    assert rms((on_earth(segment) - centres)[:, ::2]) < 4
