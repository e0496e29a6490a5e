"""Keep what a commit's commands leave on a disk, as `COMMIT.tar.xz`: `python -m tests.released.write COMMIT`.

It takes some minutes. The commit runs with the libraries that are installed.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.released.archive import ROOT, RUN_OPTIONS, archive_of, empty_root

PANOPOSE = "from panopose_flows.cli import main; main()"
RENDER = """
from pathlib import Path
from panopose_storage.rendered import write_demo_footage, write_footage
from panopose.geometry.camera import Equirectangular
from panopose.render import hall, walk

write_demo_footage(Path(), "tiny").rename("walk")
write_footage(Path("clip"), hall(0), walk(hall(0), 6), Equirectangular(384, 192))
"""
NIGHT = """
from panopose_flows.nightly.night import run_night

run_night("runs", test=["walk"], accept=["finished"])
"""
PREDICT = """
import cv2, numpy, panopose

first, second = (cv2.imread(f"walk/frames/{k:06d}.jpg", cv2.IMREAD_COLOR_RGB) for k in (0, 2))
estimate = panopose.load("runs/finished").predict(first, second)
numpy.savez("predicted.npz", T_first_second=estimate.T_first_second, range_first=estimate.range_first[::8, ::8])
"""
STUDY = {
    "method": "sfmlearner",
    "set": {"model.channels": 4, "model.photometric_steps": 2},
    "variants": {"slow": {"train.learning_rate": 1e-4}, "five-point": {"method": "five-point"}},
}
LEFT_OUT = ("*.log", "events.out.tfevents.*", "runs/finished/checkpoints", "clip/depth")
"""Logs and events name the machine. The others are large, and no test needs them."""


def write(commit):
    with tempfile.TemporaryDirectory() as code, empty_root():
        tree = subprocess.run(["git", "archive", commit], check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", code], input=tree, check=True)
        os.environ["PYTHONPATH"] = os.pathsep.join([code, f"{code}/storage", f"{code}/flows"])
        python(RENDER)
        python(PANOPOSE, "run", "walk", "--out", "runs/finished", *RUN_OPTIONS)
        python(PREDICT)
        shutil.copy(*ROOT.glob("runs/finished/checkpoints/step-*/state.json"), ROOT / "unbroken-state.json")
        python(NIGHT)
        leave_unfinished("runs/unfinished", step=6)
        (ROOT / "study.yaml").write_text(json.dumps(STUDY))
        python(PANOPOSE, "ablate", "study.yaml", "walk", "--out", "study", "--preset", "tiny")
        python(PANOPOSE, "track", "clip/frames", "--out", "tracked", "--export", "colmap", "--export", "ply")
        pack(commit)


def pack(commit):
    with tarfile.open(archive_of(commit), "w:xz", preset=9) as archive:
        for path in sorted(ROOT.iterdir()):
            archive.add(path, path.name, filter=anonymous)


def python(program, *arguments):
    subprocess.run([sys.executable, "-c", program, *arguments], cwd=ROOT, check=True)
    for path in ROOT.rglob("*"):  # an archive keeps whole seconds exactly
        os.utime(path, (int(path.stat().st_mtime),) * 2)


def leave_unfinished(out, step):
    """As a power cut would."""
    run = psutil.Popen([sys.executable, "-c", PANOPOSE, "run", "walk", "--out", out, *RUN_OPTIONS], cwd=ROOT)
    checkpoints = ROOT / out / "checkpoints"
    while [path.name for path in checkpoints.glob("step-*")] != [f"step-{step:08d}"]:
        assert run.poll() is None, "the run ended first"
        time.sleep(0.005)
    for process in [run, *run.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    run.wait()


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if any(map(Path(member.name).match, LEFT_OUT)) else member


if __name__ == "__main__":
    write(*sys.argv[1:])
