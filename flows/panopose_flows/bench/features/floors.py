"""The least that a feature must do, by the bare libraries. `python floors.py STEP[=PATH]...` does the steps in turn.

It is run as a file, and each step imports only what it needs. A step's `s3://` path is downloaded first.
"""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

MASKED_SIZE = 616, 280
"""At which DINOv2 sees a panorama to mask it, with the repeated seam."""


def help() -> None:
    from cyclopts import App

    App(help="An empty program.", help_format="plaintext").help_print([])


def libraries() -> None:
    for name in "cv2", "scipy.spatial", "scipy.sparse.linalg":
        import_module(name)


def decode(path: Path) -> None:
    deque(_frames(path), maxlen=0)


def write(folder: Path) -> None:
    """As many files again. Images and a video are encoded, from the first of their kind, and the rest is copied."""
    import cv2

    first = {}
    with TemporaryDirectory() as scratch:
        for index, file in enumerate(filter(Path.is_file, folder.rglob("*"))):
            copy = Path(scratch, f"{index}{file.suffix}")
            if file.suffix in (".jpg", ".png"):
                if (kind := (file.relative_to(folder).parts[:-1], file.suffix)) not in first:
                    first[kind] = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
                cv2.imwrite(str(copy), first[kind])  # type: ignore[arg-type]
            elif file.suffix == ".mp4":
                _encode_again(file, copy)
            else:
                copy.write_bytes(file.read_bytes())


def poses(file: Path) -> None:
    import numpy as np
    from scipy.spatial.transform import Rotation

    Rotation.from_quat(np.loadtxt(file)[:, 4:]).as_matrix()


def solve(file: Path) -> None:
    """One sparse system with six unknowns for each pose, which is one step of Gauss-Newton."""
    import numpy as np
    from scipy import sparse
    from scipy.sparse.linalg import splu

    first, second = np.loadtxt(file, usecols=range(1, 31))[:, :2].T.astype(int)
    edges = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(second.max() + 1,) * 2)
    laplacian = sparse.csgraph.laplacian(edges + edges.T) + sparse.eye_array(edges.shape[0])
    system = sparse.kron(laplacian, 1 + np.eye(6), "csc")
    splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve(np.ones(system.shape[0]))


def dinov2(path: Path | None = None) -> None:
    import cv2
    import torch

    from panopose.networks.dinov2 import NAME
    from panopose.networks.pretrained import hub_model

    network = hub_model(NAME, "Run `panopose fetch-weights`.", dynamic_img_size=True, weight_init="skip").eval()
    with torch.no_grad():
        for image in _frames(path) if path else ():
            network(torch.from_numpy(cv2.resize(image, MASKED_SIZE)).permute(2, 0, 1)[None] / 255)


def tables(folder: Path) -> None:
    """Read the runs' metrics, and draw one plot."""
    import io

    import pandas as pd
    from matplotlib.figure import Figure

    rows = pd.concat(map(pd.read_parquet, folder.rglob("*.parquet")))
    (figure := Figure()).subplots().plot(rows["seed"].to_numpy())
    figure.savefig(io.BytesIO())


@contextmanager
def prefect() -> Iterator[None]:
    """An empty flow. The server starts as a command's does, on loopback and during the steps that follow."""
    from panopose_flows.runtime.prefect_server import prefect_server

    with prefect_server():
        from prefect import flow

        yield
        flow(name="empty")(_nothing)()


@contextmanager
def ray() -> Iterator[None]:
    """An empty task."""
    import ray

    from panopose_flows.runtime.ray_cluster import ray_cluster

    with ray_cluster():
        ray.get(ray.remote(_nothing).remote())
        yield


def torch() -> None:
    """Imported here and in a worker of Ray."""
    import ray

    imported = ray.remote(lambda: bool(import_module("timm"))).remote()
    import_module("timm")
    ray.get(imported)


def train() -> None:
    """An empty job of Ray Train."""
    from panopose_flows.runtime.ray_train import on_workers
    from panopose_flows.runtime.workers import Workers

    with TemporaryDirectory() as scratch:
        on_workers(_nothing, Workers(1, False), Path(scratch, "checkpoints"), lambda *_: None)


def _nothing() -> None:
    return


def _frames(path: Path) -> Iterator["np.ndarray"]:
    if path.is_dir():
        import cv2

        yield from (cv2.imread(str(file)) for file in sorted(path.rglob("*.jpg")))  # type: ignore[misc]
    else:
        import av

        with av.open(path) as container:
            container.streams.video[0].thread_type = "AUTO"
            yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


def _encode_again(file: Path, copy: Path) -> None:
    import av

    with av.open(file) as source, av.open(copy, "w") as container:
        stream = container.add_stream("h264", options={"preset": "veryfast"})
        stream.width, stream.height = source.streams.video[0].width, source.streams.video[0].height
        for frame in source.decode(video=0):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _local(path: str, stack: ExitStack) -> Path:
    if not path.startswith("s3://"):
        return Path(path)
    from s3fs import S3FileSystem

    copy = Path(stack.enter_context(TemporaryDirectory()), Path(path).name)
    S3FileSystem().get(path, str(copy), recursive=True)
    return copy


if __name__ == "__main__":
    with ExitStack() as started:
        for name, *paths in (step.split("=", 1) for step in sys.argv[1:]):
            if server := globals()[name](*(_local(path, started) for path in paths)):
                started.enter_context(server)
