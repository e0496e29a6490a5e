"""A tracked walk in the forms that other programs read. `docs/exports.md` describes them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from panopose.errors import PanoPoseError
from panopose_storage.exports.colmap import export_colmap, export_colmap_pinhole
from panopose_storage.exports.depth import export_confidence, export_depth
from panopose_storage.exports.geojson import export_geojson
from panopose_storage.exports.kitti import export_kitti
from panopose_storage.exports.nerfstudio import export_nerfstudio
from panopose_storage.exports.opensfm import export_opensfm
from panopose_storage.exports.ply import export_ply
from panopose_storage.exports.scene import MAX_FRAMES, Scene, Show
from panopose_storage.exports.together import Writing
from panopose_storage.exports.video import export_video

__all__ = ["EXPORTS", "MAX_FRAMES", "Export", "Scene", "check_exports", "exporting"]


@dataclass(frozen=True)
class Export:
    write: Callable[[Scene, Path, Show], Writing[None] | None]
    """A plain function, or a generator if it needs frames, masks or range: see `together`."""
    has_images: bool = False
    is_dense: bool = True
    """Whether it is made from the frames' masks or range."""
    is_range: bool = False
    """Whether it holds nothing else."""


EXPORTS = {
    "kitti": Export(export_kitti, is_dense=False),
    "colmap": Export(export_colmap, has_images=True),
    "colmap-pinhole": Export(export_colmap_pinhole, has_images=True),
    "nerfstudio": Export(export_nerfstudio, has_images=True),
    "opensfm": Export(export_opensfm, has_images=True),
    "ply": Export(export_ply, is_range=True),
    "depth": Export(export_depth, is_range=True),
    "confidence": Export(export_confidence, is_range=True),
    "geojson": Export(export_geojson, is_dense=False),
    "video": Export(export_video, is_dense=False),
}


def check_exports(names: Iterable[str]) -> None:
    for name in names:
        if name not in EXPORTS:
            raise PanoPoseError(f"--export {name}: there is no such export. Choose from {', '.join(EXPORTS)}.")


def exporting(name: str, scene: Scene, folder: Path, show: Show) -> Writing[None]:
    """For `together`. It fills an empty folder with the scene's parts."""
    check_exports([name])
    if not scene.tracked.segments:
        raise PanoPoseError(f"{scene.sequence.location}: no frame has a pose to export. Leave out --export {name}.")
    yield from EXPORTS[name].write(scene, folder, show) or ()
