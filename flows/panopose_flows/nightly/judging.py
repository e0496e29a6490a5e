"""Whether a model is worse than the best so far, and how to say it. Data frames here are rows of the history."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from panopose.errors import PanoPoseError
from panopose.evaluation.gains import MAX_FAILED_SHARE
from panopose.evaluation.metrics import METRICS, TRUTH_UNIT
from panopose.evaluation.verdict import WITH_TRACKER, WITH_TRUE_Z, WITH_TRUTH, WITHOUT_TRUTH
from panopose.geometry.camera import Pinhole
from panopose_flows.report.tables import one_line, sign
from panopose_storage.runs.finished import FinishedRun

JUDGED = [name for name in METRICS if name not in ("rse_scale", "photometric_no_warp_mean")]
"""The two left out say nothing about how good a model is."""
NOISE = {
    **dict.fromkeys(("degrees", "degrees per 100 m", "%"), 0.01),
    **dict.fromkeys(("ratio", "share", "natural log"), 0.002),
    **dict.fromkeys(("metres", TRUTH_UNIT, "0 to 1"), 0.001),
}
"""By unit, a change that always passes. Near zero, a share of the best is less than seeds differ by."""


@dataclass(frozen=True)
class Rule:
    margin: float
    """By this share of the best, a metric may be worse."""
    metrics: tuple[str, ...] = ()
    """Empty for the metrics of a run's verdict."""

    def __post_init__(self) -> None:
        if not 0 <= self.margin < math.inf:
            raise PanoPoseError(f"margin: {self.margin} is not a share of the best. Give 0.1 to allow 10% worse.")
        if unknown := [name for name in self.metrics if name not in JUDGED]:
            raise PanoPoseError(f"metrics: {unknown[0]!r} cannot be judged. Choose from {', '.join(JUDGED)}.")

    def metrics_of(self, rows: pd.DataFrame) -> list[str]:
        """Those to judge on one test set: each that any of its rows has."""
        stand_ins = WITH_TRACKER if (rows.camera_model == Pinhole.model).any() else {}
        wanted = [self.metrics] if self.metrics else [(*WITH_TRUTH, *stand_ins, *WITH_TRUE_Z), tuple(WITHOUT_TRUTH)]
        return next(filter(None, ([name for name in dict.fromkeys(one) if rows[name].count()] for one in wanted)), [])


@dataclass(frozen=True, eq=False)
class Judgement:
    """Of one model on one test set."""

    row: pd.Series
    series: pd.DataFrame
    """Every result of its method on this test set."""
    comparisons: pd.DataFrame
    """By metric: its `value`, the `best` of the other models with that one's `run`, the `limit`, and `is_worse`."""

    @property
    def title(self) -> str:
        return f"{self.row.run} ({self.row.method}) on {self.row.test_set}"

    def faults(self) -> list[str]:
        where = f"on {self.row.test_set}"
        if breakdown := find_breakdown(self.row):
            return [f"{breakdown} {where}"]
        return [f"{one.Index} {where} {_how_worse(one)}" for one in self.comparisons.itertuples() if one.is_worse]


def judge(row: pd.Series, history: pd.DataFrame, accepted: Collection[str], rule: Rule) -> Judgement:
    """`row` is one of `history`. `accepted` has the stamps of accepted models."""
    series = _of_kind(history, row)[lambda kin: kin.test_fingerprint == row.test_fingerprint]
    others = series[series.index.isin(standing(history, row, accepted).index) & (series.stamp != row.stamp)]
    # A row has no count of a metric that is newer than the version that scored it.
    metrics = [name for name in rule.metrics_of(series) if pd.notna(row[name]) or pd.notna(row[METRICS[name].count])]
    table = bests(others, metrics).reindex(metrics).assign(value=row[metrics].astype(float))
    signs, noise = np.array([sign(name) for name in metrics]), [NOISE[METRICS[name].unit] for name in metrics]
    table["limit"] = table.best + signs * np.maximum(rule.margin * table.best.abs(), noise)
    table["is_worse"] = ~np.isfinite(table.value) | (signs * (table.value - table.limit) > 0)
    return Judgement(row, series, table)


def standing(history: pd.DataFrame, model: FinishedRun | pd.Series, accepted: Collection[str]) -> pd.DataFrame:
    """The results that can be the best for `model`: sound ones of its kind, since the last accepted one."""
    kin = _of_kind(history, model)
    sound = kin.loc[[one.Index for one in kin.itertuples() if is_sound(one)]]
    starts = sound.finished[sound.stamp.isin(list(accepted)) & (sound.finished <= model.finished)]
    return sound if starts.empty else sound[sound.finished >= starts.max()]


def bests(rows: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """By metric, the `best` value with its `run` and `stamp`. Of equals, the oldest holds it."""
    values = rows[["run", "stamp", *metrics]].melt(["run", "stamp"], var_name="metric", value_name="best")
    values = values.astype({"best": float})[lambda values: np.isfinite(values.best)]
    scores = values.best * [sign(metric) for metric in values.metric]
    return values.loc[scores.groupby(values.metric).idxmin()].set_index("metric")


def is_sound(row: Any) -> bool:
    return bool(row.held_out) and not find_breakdown(row)


def find_breakdown(row: Any) -> str | None:
    """A metric leaves out what failed, so it may look good when most of the work did."""
    if row.failed_pairs > MAX_FAILED_SHARE * row.pairs:
        return f"{row.failed_pairs} of {row.pairs} pairs failed"
    if row.depth_failed_frames > MAX_FAILED_SHARE * row.depth_frames:
        return f"depth failed for {row.depth_failed_frames} frames"
    if row.kitti_failed_frames > MAX_FAILED_SHARE * row.kitti_frames:
        return f"depth failed for {row.kitti_failed_frames:.0f} frames"
    return "the model has collapsed" if row.collapsed else None


def _of_kind(history: pd.DataFrame, model: FinishedRun | pd.Series) -> pd.DataFrame:
    return history[(history.method == model.method) & (history.camera_model == model.camera_model)]


def _how_worse(one: Any) -> str:
    if not math.isfinite(one.value):
        return "is not a number"
    return f"is {one.value:.4g}, the best is {one.best:.4g} ({one.run}) and the limit {one.limit:.4g}"


@dataclass(frozen=True)
class Finding:
    """About the newest model of one kind."""

    run: FinishedRun
    judgements: list[Judgement]
    accepted: bool
    name_to_accept: str
    error: str | None = None
    """Why it could not be scored."""

    def faults(self) -> list[str]:
        found = [fault for one in self.judgements for fault in one.faults()]
        if self.judgements and all(one.comparisons.empty for one in self.judgements):
            found.append("none of the chosen metrics is measured on its test footage")
        if self.error:
            found.insert(0, f"it could not be scored ({self.error.rstrip('.')})")
        return found or (["it collapsed in training"] if self.run.collapsed else [])

    @property
    def failed(self) -> bool:
        return bool(self.faults()) and not self.accepted

    def sentence(self) -> str:
        name = f"{self.run.name} ({self.run.method})"
        if self.failed:
            first, *others = self.faults()
            more = f", with {len(others)} more in the report" if others else ""
            return f"{name} regressed: {first}{more}. Train a better model, or pass accept={[self.name_to_accept]}."
        if not self.judgements and not self.accepted:
            return f"{name} was NOT scored: there is no {self.run.camera_model} test footage. Add some to `test`."
        seen = ", ".join(one.row.test_set for one in self.judgements if not one.row.held_out)
        return f"{name} {self._standing()}." + (f" It was trained on {seen}, and sets no best there." if seen else "")

    def _standing(self) -> str:
        if self.accepted:
            return "is accepted"
        if any(one.comparisons.best.count() for one in self.judgements):
            return "is within the margin of the best so far"
        return "has no earlier result to be compared with"


@dataclass(frozen=True, eq=False)
class Night:
    findings: list[Finding]
    history: pd.DataFrame
    accepted: set[str]
    """The stamps of accepted models."""
    rule: Rule
    notes: list[str]

    @property
    def judgements(self) -> list[Judgement]:
        return [one for finding in self.findings for one in finding.judgements]

    @property
    def failed(self) -> bool:
        return any(one.failed for one in self.findings)

    @property
    def verdict(self) -> str:
        """One line, with what failed first."""
        sentences = [one.sentence() for one in sorted(self.findings, key=lambda one: not one.failed)]
        return one_line(" ".join([*sentences, *self.notes]))
