"""A small seeded ray caster, for footage whose poses and range are exact.

The world's y axis points down and its floor is y = 0. Lengths are metres.
"""

from panopose.render.frame import render_frame
from panopose.render.paths import walk
from panopose.render.scene import Box, Scene, hall, street

__all__ = ["Box", "Scene", "hall", "render_frame", "street", "walk"]
