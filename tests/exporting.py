"""One export by itself, without `track`."""

from panopose_storage.exports import exporting
from panopose_storage.exports.scene import phases
from panopose_storage.exports.together import together


def write_export(name, scene, folder, show):
    reading, writing = phases(show, 2)
    together(scene, [exporting(name, scene, folder, writing)], reading)
    writing(1, 1)
