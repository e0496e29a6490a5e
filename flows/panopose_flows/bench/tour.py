"""`panopose track` on photos in no order, beside COLMAP's exhaustive matching, and on ten times as many."""

from itertools import count
from pathlib import Path

from panopose.bench.rows import Row
from panopose.geometry.camera import Equirectangular
from panopose.render.places import house, plain_house, tour_of
from panopose_flows.bench.colmap import beside_colmap, workplace
from panopose_flows.bench.scaling import PANOPOSE, cost_of
from panopose_flows.runtime.terminal import console
from panopose_storage.rendered import write_footage

FEW, MANY, WIDTH, FIRST_SEED = 30, 300, 1024, 100


def tour(source: str | None) -> list[Row]:
    with workplace() as work:
        if source is not None:
            return beside_colmap(source, work, ["colmap"], "exhaustive")
        few, many = _render(work)
        rows = beside_colmap(str(few), work, ["colmap"], "exhaustive")
        seconds, _ = cost_of("panopose track", *PANOPOSE, "track", many, "--out", work / "many-track")
    return [*rows, Row(f"seconds_of_{MANY}_and_{FEW}", seconds, rows[0].ours, "s")]


def _render(work: Path) -> tuple[Path, Path]:
    """One house's photos, and the same among those of other houses, whose search for joins never ends early."""
    console.print(f"Rendering {MANY} photos")
    first = next(seed for seed in count(FIRST_SEED) if len(tour_of(plain_house(seed), FEW)) == FEW)
    (many := work / "many").mkdir()
    seed, done = first, 0
    while done < MANY:
        place = (house if (seed - first) % 2 else plain_house)(seed)
        poses, folder = tour_of(place, min(FEW, MANY - done)), work / f"house-{seed}"
        write_footage(folder, place.world, poses, Equirectangular(WIDTH, WIDTH // 2))
        for photo in (folder / "frames").iterdir():
            (many / f"{photo.stem}-{seed}.jpg").hardlink_to(photo)
        seed, done = seed + 1, done + len(poses)
    return work / f"house-{first}", many
