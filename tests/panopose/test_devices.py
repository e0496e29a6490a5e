"""What a GPU asks of training, without one: every tensor on the device, and a step that fits into its memory."""

import itertools
import json
import os
import weakref
from functools import cache

import numpy as np
import pytest
import torch
import torch.distributed as distributed
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from panopose.config import build_method, resolve_config
from panopose.errors import PanoPoseError
from panopose.geometry.camera import Equirectangular
from panopose.methods import METHODS
from panopose.methods.ground.labels import LABEL as HOMOGRAPHY_LABEL
from panopose.networks.dinov2 import COLUMNS, FEATURE_CHANNELS, Backbone
from panopose.training import step
from panopose.training.batch import Batch
from panopose.training.labels import LABEL as TRACKED_LABEL
from panopose.training.loop import Trainer
from panopose.training.windows import Windows

LABELS = {"fitted": TRACKED_LABEL, "hem": HOMOGRAPHY_LABEL}
VARIANTS = [
    *((name, "tiny", None) for name in METHODS),
    ("monodepth2", "tiny", "pinhole"),
    ("sfmlearner", "tiny", "pinhole"),
    ("panopose", "tiny", None, "model.depth_net=croco"),
    pytest.param(("panopose", "standard", None), marks=pytest.mark.slow),
    pytest.param(("panopose", "tiny", None, "model.depth_net=panoformer"), marks=pytest.mark.slow),
    pytest.param(("panopose", "paper", None), marks=pytest.mark.slow),
]


def noise(stage, count):
    spec = stage.windows
    camera = spec.camera or Equirectangular(spec.width, spec.width // 2)
    images = np.random.default_rng(0).integers(256, size=(count, spec.length, camera.height, camera.width, 3))
    labels = np.zeros(images.shape[:2], LABELS[stage.name]) if stage.name in LABELS else None
    return Windows(images.astype(np.uint8), np.ones(images.shape[:-1], bool), np.arange(count), labels, spec.camera)


def tensors(*values):
    return [one for one in tree_leaves(values) if isinstance(one, torch.Tensor)]


class OneDevice(TorchDispatchMode):
    """CUDA's rule, which many meta kernels do not check: only scalars, indices and copies may come from the CPU."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        checked = args[:1] if operation.__name__.startswith(("copy_.", "index.", "index_put")) else (args, kwargs)
        assert len({one.device for one in tensors(checked) if one.ndim or one.is_meta}) < 2, (
            f"{operation} on two devices"
        )
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: " ".join(filter(None, variant)))
def test_every_stage_and_prediction_stays_on_the_device(variant, monkeypatch):
    """A meta tensor has no values, so this also fails wherever the host would wait for one."""
    name, preset, camera_model, *overrides = variant
    shape = (FEATURE_CHANNELS, COLUMNS // 2, COLUMNS)  # the real one is shared, and would lose its weights
    monkeypatch.setattr(Backbone, "__call__", lambda _, images: images.new_empty(len(images), *shape).half())
    method = build_method(resolve_config(name, preset, overrides, camera_model=camera_model)).to("meta").train()
    camera = method.camera
    with OneDevice():
        for stage in method.stages():
            sum(stage.losses(Batch.from_windows(noise(stage, 2), "meta")).values()).sum().backward()
        images = torch.empty(1, 2, 3, camera.height, camera.width, device="meta")
        with torch.no_grad():
            prediction = method.eval().predict(images, images[:, :, 0].bool(), camera)
            found = [
                *vars(prediction).values(),
                method.predict_pose(images),
                method.predict_range(images[:, 0], camera),
            ]
    assert all(one.is_meta for one in found)
    assert any(one.grad is not None for one in method.parameters())


def test_a_stray_tensor_on_the_cpu_is_noticed():
    with pytest.raises(AssertionError, match="two devices"), OneDevice():
        torch.ones(3, 3, device="meta") @ torch.eye(3)


class Memory(TorchDispatchMode):
    """Counts the bytes of the tensors that were made under it and still live, and runs out as CUDA does."""

    def __init__(self, limit=np.inf):
        super().__init__()
        self.limit, self.peak, self.used, self.known = limit, 0, 0, weakref.WeakSet()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.known |= {one.untyped_storage() for one in tensors(args)}
        result = operation(*args, **kwargs or {})
        for storage in (one.untyped_storage() for one in tensors(result)):
            if storage not in self.known:
                self.known.add(storage)
                self.take(storage.nbytes())
                weakref.finalize(storage, self.take, -storage.nbytes())
        if self.used > self.limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return result

    def take(self, count):
        self.used += count
        self.peak = max(self.peak, self.used)


@pytest.fixture
def as_a_gpu(monkeypatch):
    monkeypatch.setattr(step, "spare_bytes", lambda device: 2**20)


def ground(*overrides):
    """It has batch norm, which a pass that is only tried must leave alone. Its second step is validated."""
    settings = ["train.batch_size=8", "train.checkpoint_every=2", *overrides]
    return Trainer(build_method(config := resolve_config("ground", "tiny", settings)), config, "cpu")


def two_steps(trainer, limit=np.inf, share=8):
    updates = trainer.run(lambda stage, _: itertools.repeat(noise(stage, share)), lambda stage: [noise(stage, 8)])
    with Memory(limit) as memory:
        assert [np.isfinite(next(updates).scalars["gradient_norm"]) for _ in range(2)] == [True, True]
    return memory.peak


@cache
def in_passes(count):
    """A trainer that was told how many to take, and the bytes that it needed."""
    return (trainer := ground(f"train.accumulation={count}")), two_steps(trainer)


def between(fewer, more):
    return (in_passes(fewer)[1] + in_passes(more)[1]) / 2


@pytest.mark.parametrize("passes", [1, 4])
def test_a_step_takes_as_few_passes_as_fit_and_equals_one_that_was_told_to(as_a_gpu, passes):
    two_steps(trainer := ground(), between(2, 4) if passes == 4 else np.inf)
    told = in_passes(passes)[0]
    assert trainer.state == told.state and trainer.state.accumulation == passes
    torch.testing.assert_close(trainer.method.state_dict(), told.method.state_dict(), rtol=0, atol=0)


def test_a_given_accumulation_is_obeyed(as_a_gpu):
    with pytest.raises(torch.OutOfMemoryError):
        two_steps(ground("train.accumulation=1"), between(2, 4))


def test_too_little_memory_for_one_window_is_one_line(as_a_gpu):
    with pytest.raises(PanoPoseError, match=r"^The GPU has too little free memory to train on 1 window.*--preset.*$"):
        two_steps(ground(), in_passes(8)[1] / 2)


@pytest.mark.parametrize(("overrides", "passes"), [((), 4), (("train.accumulation=2",), 2)])
def test_a_resumed_run_keeps_its_accumulation_unless_it_is_told_another(as_a_gpu, tmp_path, overrides, passes):
    in_passes(4)[0].save(tmp_path)
    (resumed := ground(*overrides)).load(tmp_path)
    two_steps(resumed)
    assert (resumed.state.done, resumed.state.accumulation) == (4, passes)


def as_a_rank(rank, folder, limits):
    os.environ["GLOO_SOCKET_IFNAME"], step.spare_bytes = "lo", lambda device: 0
    distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    found = []
    for limit in limits:
        try:
            two_steps(trainer := ground(), limit if rank else np.inf, share=4)
            found.append(trainer.state.accumulation)
        except PanoPoseError:
            found.append("refused")
    (folder / str(rank)).write_text(json.dumps(found))
    distributed.destroy_process_group()


@pytest.mark.slow
def test_all_ranks_follow_the_one_with_the_least_memory(tmp_path):
    torch.multiprocessing.spawn(as_a_rank, (tmp_path, [between(2, 4), in_passes(8)[1] * 0.9]), nprocs=2)
    assert [json.loads((tmp_path / rank).read_text()) for rank in "01"] == [[2, "refused"]] * 2
