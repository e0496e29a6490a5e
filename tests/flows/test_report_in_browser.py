"""The report of `track` in Chromium, opened from its file with the network off."""

import io
import shutil
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from panopose.tracking.result import Segment, Status
from panopose_flows.report.track import Shown, publish_track_report
from tests.flows.painted_room import colour_shares, painted_room
from tests.true_walk import tracked_poses

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium, which `make install` brings only as root with apt"),
]
NAMES = [f'<img src="x{place}" onerror="alert(1)"></script><b>&amp;' for place in range(9)]
SOFTWARE_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def launch():
    with sync_playwright() as playwright:
        yield lambda *flags: playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic", *flags])


@pytest.fixture(scope="module")
def browser(launch):
    with launch(*SOFTWARE_WEBGL) as browser:
        yield browser


@contextmanager
def opened(browser, out, tracked, cloud=None, shown=(), **device):
    """The page, which may ask for nothing but itself and complain of nothing."""
    publish_track_report(out, NAMES[0], tracked, "Done.", cloud, shown)
    url, requests, complaints = (out / "report.html").as_uri(), [], []
    with browser.new_context(offline=True, **{"viewport": {"width": 760, "height": 640}} | device) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("dialog", lambda dialog: complaints.append(dialog.message) or dialog.dismiss())
        page.goto(url)
        yield page
    assert not complaints
    assert [request for request in requests if not request.startswith("data:")] == [url]


def seen(element, holds):
    """What the element shows, as soon as `holds` is true of that."""
    for _ in range(40):
        if holds(image := np.array(Image.open(io.BytesIO(element.screenshot())).convert("RGB")).astype(int)):
            return image
    pytest.fail(f"The view stayed at {colour_shares(image)}")


def differs(image, other):
    return (np.abs(image - other).max(axis=-1) > 40).mean() > 0.03


def shows(name, more_than):
    return lambda image: colour_shares(image)[name] > more_than


def middle(element):
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def test_the_cloud_is_seen_into_and_turns_zooms_and_comes_back(browser, tmp_path):
    with opened(browser, tmp_path, *painted_room(NAMES)) as page:
        view = page.locator("#orbit")
        first = seen(view, shows("floor", 0.1))
        assert colour_shares(first)["ceiling"] == 0 < colour_shares(first)["walls"]
        expect(page.locator("#no-webgl")).to_be_hidden()

        page.mouse.move(*middle(view))
        page.mouse.down()
        page.mouse.move(*middle(view) + np.array([200, 20]), steps=3)
        page.mouse.up()
        turned = seen(view, lambda image: differs(image, first))

        page.mouse.wheel(0, 400)
        seen(view, lambda image: 0 < colour_shares(image)["floor"] < 0.7 * colour_shares(turned)["floor"])

        page.mouse.dblclick(*middle(view) + np.array([0, 150]))
        seen(view, lambda image: not differs(image, first))

        page.locator("#cut").fill("1")
        page.locator("#backs").check()
        assert colour_shares(seen(view, shows("ceiling", 0.1)))["floor"] < 0.01


def test_tracked_points_are_drawn_and_a_frame_is_named_as_text_in_every_view(browser, tmp_path):
    tracked, _ = painted_room(NAMES)
    posed = np.array([0, 1, 3, 4, 5, 6, 7, 8])
    walk = tracked.segments[0]
    walk = Segment(posed, walk.T_world_camera[posed], walk.points, walk.colours, loops=((0, 8),), guessed_scale=(6,))
    status = [Status.KEYFRAME if place in posed else Status.LOST for place in range(9)]
    with opened(browser, tmp_path, replace(tracked, status=status, segments=[walk])) as page:
        seen(page.locator("#orbit"), shows("floor", 0.001))
        for name in ("#orbit", "#above", "#quality"):
            centre = middle(page.locator(name))
            page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
            page.mouse.move(*centre)
            expect(page.locator("#tip")).to_contain_text(NAMES[4])
            expect(page.locator(".ring:visible")).to_have_count(2)
        assert page.locator("b, img").count() == 0


def test_on_a_phone_everything_fits_and_two_fingers_zoom(browser, tmp_path):
    ranges = [np.tile(np.geomspace(2, 80, 512), (height, 1)) for height in (256, 155)]  # a panorama, and KITTI
    shown = [Shown("long" * 40, np.zeros((*r.shape, 3), np.uint8), r, r < 3, r > 70) for r in ranges]
    with opened(browser, tmp_path, *painted_room(), shown, **PHONE) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        boxes = [picture.bounding_box() for picture in page.locator("#frames img").all()]
        assert [box["height"] / box["width"] for box in boxes] == pytest.approx([0.5, 0.5, 0.303, 0.303], rel=0.01)
        assert all(box["width"] > 280 for box in boxes)

        view = page.locator("#orbit")
        before = colour_shares(seen(view, shows("floor", 0.05)))["floor"]
        (x, y), session = middle(view), page.context.new_cdp_session(page)
        for kind, spread in [("touchStart", 30), *(("touchMove", spread) for spread in (40, 50, 70, 90))]:
            fingers = [{"x": x + side * spread, "y": y} for side in (-1, 1)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        seen(view, shows("floor", 1.5 * before))


def test_a_camera_that_stands_is_drawn(browser, tmp_path):
    with opened(browser, tmp_path, tracked_poses(np.tile(np.eye(4), (3, 1, 1)))) as page:
        seen(page.locator("#orbit"), lambda image: (image == (0x4A, 0xDE, 0x80)).all(axis=-1).any())


def test_without_webgl_the_page_says_so_and_shows_the_cloud_from_above(launch, tmp_path):
    with launch("--disable-3d-apis") as browser, opened(browser, tmp_path, *painted_room()) as page:
        expect(page.locator("#no-webgl")).to_be_visible()
        expect(page.locator("#orbit")).to_be_hidden()
        assert colour_shares(seen(page.locator("#above"), shows("floor", 0.3)))["ceiling"] == 0
