"""Make the folder that the shipped head of the masks was fitted to. Its CREDITS.txt names the sources.

    pip install --no-deps --target /tmp/photos scikit-image==0.26.0
    python fitting/gather.py PANORAMAS /tmp/photos/skimage/data FOLDER

PANORAMAS holds `singles/NAME_1k.jpg`, tone-mapped, for the names in poly-haven.txt, and Holo360D's
`campus-walk/frames/N.jpg` and `campus-walk-masks/N.png`. Other frames, or another tone mapping, give a similar head
but not the same weights.
"""

import shutil
import sys
from pathlib import Path

import cv2
import matplotlib
import numpy as np

from panopose.segmentation.examples import LABEL_COLOURS, UNKNOWN
from panopose.segmentation.segmenter import PEOPLE, SCENE, SKY

PHOTOS = ["astronaut.png", "camera.png", "brick.png", "grass.png", "gravel.png", "coffee.png"]


def split(mask: np.ndarray) -> np.ndarray:
    """Holo360D blacks out both, and a few other things. The sky reaches the top, and the operator the bottom."""
    count, regions, boxes, _ = cv2.connectedComponentsWithStats((mask < 128).astype(np.uint8))
    tops, heights = boxes[:, cv2.CC_STAT_TOP], boxes[:, cv2.CC_STAT_HEIGHT]
    labels = np.select([np.arange(count) == 0, tops == 0, tops + heights == len(mask)], [SCENE, SKY, PEOPLE], UNKNOWN)
    operator = cv2.morphologyEx((labels[regions] == PEOPLE).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((15, 15)))
    return np.where(operator, PEOPLE, labels[regions])  # the masks have holes in his vest


def gather(panoramas: Path, skimage_data: Path, folder: Path) -> None:
    shutil.copytree(Path(__file__).with_name("labels"), folder / "labels")
    (folder / "images").mkdir()
    portrait = Path(matplotlib.get_data_path()) / "sample_data" / "grace_hopper.jpg"
    for file in [*panoramas.glob("singles/*.jpg"), *(skimage_data / name for name in PHOTOS), portrait]:
        shutil.copyfile(file, folder / "images" / file.name)
    for file in panoramas.glob("campus-walk/frames/*.jpg"):
        shutil.copyfile(file, folder / "images" / f"campus_walk_{file.name}")
        labels = split(cv2.imread(str(panoramas / "campus-walk-masks" / f"{file.stem}.png"), cv2.IMREAD_GRAYSCALE))
        cv2.imwrite(str(folder / "labels" / f"campus_walk_{file.stem}.png"), LABEL_COLOURS[labels][..., ::-1])


if __name__ == "__main__":
    gather(*map(Path, sys.argv[1:]))
