"""Take a method through its stages, on one device or on every rank of a torch.distributed group."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path

import torch
import torch.distributed as distributed
from safetensors.torch import load_file

from panopose.memory import keep_freed_memory
from panopose.prefetch import prefetched
from panopose.training import checkpoint
from panopose.training.batch import Batch
from panopose.training.collapse import diagnose
from panopose.training.optimisers import new_optimiser
from panopose.training.stage import Stage, Trainable
from panopose.training.step import Step
from panopose.training.windows import Windows

WARM_UP_SHARE = 0.05
MAX_SKIPPED_STEPS = 5
"""So many steps in a row without a finite gradient are a collapse."""
HISTORY_ROWS = 25
"""Rows of training losses between two checkpoints, at most."""

TrainData = Callable[[Stage, range], Iterator[Windows]]
"""This rank's slices of a stage's batches, for the given steps."""
ValidationData = Callable[[Stage], Iterable[Windows]]
"""A stage's held-out windows: the same on every call and on every rank."""


@dataclass(frozen=True)
class Update:
    stage: str
    step: int
    """Steps taken in this stage."""
    stage_steps: int
    done: int
    total: int
    scalars: dict[str, float]
    checkpoint: bool
    """Whether the trainer should be saved now."""


def rate_factor(step: int, steps: int) -> float:
    """A linear warm-up, then half a cosine."""
    return min(1, (step + 1) / (1 + WARM_UP_SHARE * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


class Trainer:
    def __init__(self, method: Trainable, config: checkpoint.RunConfig, device: torch.device | str) -> None:
        assert isinstance(method, torch.nn.Module)
        self.device, self.config, self.state = torch.device(device), config, checkpoint.State()
        if self.device.type == "cpu":
            keep_freed_memory()
        self.best = copy.deepcopy(method).cpu()
        self.method = method.to(self.device)
        self._anchors = [one.detach().clone() for one in method.parameters()] if config.train.anchoring else []
        self.optimiser = new_optimiser(self.method, config.train)

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        checkpoint.save_model(self.method, self.config, folder / checkpoint.LATEST)
        checkpoint.save_model(self.best, self.config, folder / checkpoint.BEST)
        checkpoint.save_optimiser(self.optimiser, folder / checkpoint.OPTIMISER)
        (folder / checkpoint.STATE).write_text(self.state.model_dump_json())

    def load(self, folder: str | Path) -> None:
        folder = Path(folder)
        self.state = checkpoint.read_state(folder)
        self.method.load_state_dict(load_file(folder / checkpoint.LATEST))
        self.best.load_state_dict(load_file(folder / checkpoint.BEST))
        checkpoint.load_optimiser(self.optimiser, folder / checkpoint.OPTIMISER)

    def run(self, train: TrainData, validation: ValidationData, until: str | None = None) -> Iterator[Update]:
        """Train from where the state stands to the end, the stage `until` or a collapse, yielding after every step."""
        stages = self.method.stages()
        before, total = 0, sum(stage.steps for stage in stages)
        for stage in takewhile(lambda stage: stage.name != until, stages):
            steps = range(self.state.done - before, stage.steps)
            before += stage.steps
            if steps and not self.state.finished:
                if steps.start == 0:
                    self._begin(stage)
                yield from self._run_stage(stage, steps, train(stage, steps), validation, total)

    def _begin(self, stage: Stage) -> None:
        """A stage starts from the best model of the one before, with an optimiser of its own."""
        self.method.load_state_dict(self.best.state_dict())
        self.optimiser = new_optimiser(self.method, self.config.train)
        self.state.stage, self.state.best_loss, self.state.accumulation = stage.name, None, 1

    def _run_stage(
        self, stage: Stage, steps: range, windows: Iterator[Windows], validation: ValidationData, total: int
    ) -> Iterator[Update]:
        take_step = Step(self.method, stage, self.optimiser, self.config.train, self.state.accumulation, self._anchors)
        batches: Iterator[Batch] = map(partial(Batch.from_windows, device=self.device), windows)
        if self.device.type == "cuda":  # not during the first step, which may fill the memory to see what fits
            batches = chain(islice(batches, 1), prefetched(batches))
        every, state, skipped, recent = self.config.train.checkpoint_every, self.state, 0, []
        for step in steps:
            scalars = self._timed(take_step, batches, rate_factor(step, stage.steps))
            state.done, state.accumulation = state.done + 1, take_step.passes
            skipped = 0 if math.isfinite(scalars["gradient_norm"]) else skipped + 1
            recent.append(scalars)
            if skipped >= min(MAX_SKIPPED_STEPS, stage.steps):
                state.collapse = "the loss or its gradient is NaN"
            due = (step + 1) % every == 0 or step + 1 == stage.steps or state.collapse is not None
            if due or (step + 1) % math.ceil(every / HISTORY_ROWS) == 0:
                self._record({key: sum(row[key] for row in recent) / len(recent) for key in scalars if "/" in key})
                recent = []
            if due and not state.collapse:
                scalars |= self._validate(take_step, list(validation(stage)), settled=step + 1 >= stage.steps / 4)
            state.finished = state.done == total or state.collapse is not None
            yield Update(stage.name, step + 1, stage.steps, state.done, total, scalars, due)
            if state.finished:
                return

    def _timed(self, take_step: Step, batches: Iterator[Batch], rate: float) -> dict[str, float]:
        start = time.perf_counter()
        batch = next(batches)
        waited = time.perf_counter() - start
        scalars = take_step(batch, rate * self.config.train.learning_rate)
        took = time.perf_counter() - start
        return scalars | {"samples_per_second": self.config.train.batch_size / took, "data_wait_share": waited / took}

    @torch.no_grad()
    def _validate(self, step: Step, held_out: list[Windows], settled: bool) -> dict[str, float]:
        """Score held-out windows without labels, keep the model if it is the best, and look for a collapse."""
        self.method.eval()
        sums = [step.losses(batch) for windows in held_out for batch in self._in_passes(windows, step.pass_size)]
        count = sum(len(windows.seeds) for windows in held_out)
        scalars = {f"validation/{name}": sum(row[name].item() for row in sums) / count for name in sums[0]}
        collapse = None if math.isfinite(scalars["validation/loss"]) else "the validation loss is NaN"
        if settled and step.losses.stage.windows.length > 1 and not collapse:
            collapse = diagnose(self.method, *self._in_passes(held_out[0], step.pass_size))
        verdict = [scalars, collapse]
        if step.ranks > 1:  # ranks may round differently, and must not decide differently
            distributed.broadcast_object_list(verdict)
        scalars, self.state.collapse = verdict  # type: ignore[assignment]
        self._record(scalars)
        loss, best = scalars["validation/loss"], self.state.best_loss
        if not self.state.collapse and (best is None or loss <= best):
            self.state.best_loss = loss
            self.best.load_state_dict(self.method.state_dict())
        return scalars

    def _in_passes(self, windows: Windows, size: int) -> list[Batch]:
        return [Batch.from_windows(windows[k : k + size], self.device) for k in range(0, len(windows.seeds), size)]

    def _record(self, scalars: dict[str, float]) -> None:
        finite = {key: value for key, value in scalars.items() if math.isfinite(value)}
        self.state.history.append({"stage": self.state.stage, "done": self.state.done, **finite})
