"""The tables of each kind of study, and a finished table, which each format only has to write down."""

from dataclasses import dataclass
from statistics import fmean, stdev

# JOINED: Which tables each kind of study has, and which figures each table shows.


CROSS_DATASET, GROUND = "cross-dataset", "ground"


@dataclass(frozen=True)
class Column:
    figure: str
    title: str
    higher_is_better: bool = False
    in_metres: bool = False
    """The figure depends on a scale that nothing has aligned."""
    plotted: bool = False

    @property
    def heading(self) -> str:
        return f"{self.title} {'↑' if self.higher_is_better else '↓'}"


@dataclass(frozen=True)
class Layout:
    title: str
    explanation: str
    columns: tuple[Column, ...]
    subject: str = "Method"


def _mean_and_median(figure: str, title: str, in_metres: bool = False) -> tuple[Column, ...]:
    return (
        Column(figure.format("mean"), f"Mean {title}", in_metres=in_metres),
        Column(figure.format("median"), f"Med {title}", in_metres=in_metres, plotted=True),
    )


_RRE, _RTAE = _mean_and_median("rre_{}_deg", "RRE"), _mean_and_median("rtae_{}_deg", "RTAE")
_POSE = (*_RRE, *_RTAE, *_mean_and_median("rse_{}", "RSE"))
_POSE_UNITS = "RRE (rotation) and RTAE (direction of travel) are in degrees, and RSE (step length) is a ratio."
_MRE = Column("depth_mre", "MRE", plotted=True)
_ONE_IMAGE = Column("single_image_depth_mre", "One-image MRE")
_ONE_IMAGE_NOTE = "One-image MRE is that of the depth-net alone, as in the paper."

POSE = Layout("Relative pose", _POSE_UNITS, _POSE)
GENERALISATION = Layout("Generalisation across data sets", _POSE_UNITS, _POSE)
DEPTH = Layout(
    "Depth",
    f"After each frame is scaled to the true median. RMSE is in metres. {_ONE_IMAGE_NOTE}",
    (
        _MRE,
        Column("depth_rmse", "RMSE", plotted=True),
        Column("depth_rmse_log", "RMSE log"),
        Column("depth_delta1", "δ < 1.25", higher_is_better=True, plotted=True),
        Column("depth_delta2", "δ < 1.25²", higher_is_better=True),
        Column("depth_delta3", "δ < 1.25³", higher_is_better=True),
        _ONE_IMAGE,
    ),
)
_BOTH = f"MRE is the mean relative error of depth. {_POSE_UNITS} {_ONE_IMAGE_NOTE}"
BACKBONES = Layout("Depth-nets", _BOTH, (_MRE, *_POSE, _ONE_IMAGE), "Backbone")
COMPONENTS = Layout("Components", _BOTH, (_MRE, *_POSE, _ONE_IMAGE), "Variant")
PAIRS = Layout(
    "Errors of each pair",
    "Between consecutive frames. RRE and RTAE are in degrees, and the step's error is in metres.",
    (*_RRE, *_RTAE, *_mean_and_median("translation_{}_m", "step", in_metres=True)),
)
DRIFT = Layout(
    "Drift",
    "KITTI's t_err in % and r_err in degrees per 100 m, over whole drives and within stretches of 200 frames. "
    "ATE is an RMSE in metres, with only the first poses joined.",
    (
        Column("t_err_pct", "t_err", in_metres=True, plotted=True),
        Column("r_err_deg_per_100m", "r_err", plotted=True),
        Column("stretch_t_err_pct", "t_err in 200", in_metres=True),
        Column("stretch_r_err_deg_per_100m", "r_err in 200"),
        Column("ate_unaligned_m", "ATE", in_metres=True, plotted=True),
    ),
)
TRAJECTORY = Layout(
    "Trajectory",
    "After the path is turned, moved and scaled onto the truth. ARE is in degrees, and ATE in the truth's unit.",
    (*_mean_and_median("are_{}_deg", "ARE"), *_mean_and_median("ate_{}", "ATE")),
)
CHECKS = Layout(
    "Checks that need no truth",
    "These test sets have no true poses or depth. A loop's turn is in degrees, and its shift is a share of one leg. "
    "Predicting no motion would close every loop, so read them beside the photometric error.",
    (
        Column("photometric_mean", "Photometric", plotted=True),
        Column("forward_backward_rotation_median_deg", "Two-frame turn", plotted=True),
        Column("forward_backward_translation_median", "Two-frame shift", plotted=True),
        Column("three_frame_rotation_median_deg", "Three-frame turn"),
        Column("three_frame_translation_median", "Three-frame shift"),
    ),
)

LAYOUTS = {
    "methods": (POSE, DEPTH),
    CROSS_DATASET: (GENERALISATION,),
    "depth-backbones": (BACKBONES,),
    "components": (COMPONENTS,),
    GROUND: (PAIRS, DRIFT),
}
PANORAMAS = (POSE, DEPTH, TRAJECTORY)
"""For rows that name no layout and are not of drives."""


# JOINED: A finished table, which HTML, Markdown, LaTeX and CSV each only have to write down.


DECIMALS = 4
"""As in the supplement. Figures that read the same are tied."""
BEST, SECOND = 1, 2
MISSING = "–"
LEGEND = (
    "The best is bold and the second best underlined, only among rows of the same test data. "
    "Figures are the mean ± the standard deviation over seeds. The budget is steps × batch size."
)
PUBLISHED = "Published figures"
PUBLISHED_NOTE = (
    "Copied from the papers, not measured here. They come from other data and budgets, "
    "so they are never ranked with the rows above."
)


@dataclass(frozen=True)
class Cell:
    values: tuple[float, ...] = ()
    """One for each seed."""
    rank: int | None = None
    printed: str | None = None
    """The digits of a published figure."""

    @property
    def mean(self) -> float | None:
        return fmean(self.values) if self.values else None

    @property
    def spread(self) -> float | None:
        return stdev(self.values) if len(self.values) > 1 else None

    @property
    def text(self) -> str:
        return self.printed or (MISSING if self.mean is None else f"{self.mean:.{DECIMALS}f}")

    def beside(self, seeds: int | None) -> str:
        """The spread, and the count where some of the line's `seeds` lack this figure."""
        spread = "" if self.spread is None else f"± {self.spread:.{DECIMALS}f}"
        return f"{spread} (n={len(self.values)})".strip() if 0 < len(self.values) < (seeds or 0) else spread


@dataclass(frozen=True)
class Line:
    name: str
    cells: tuple[Cell, ...]
    notes: tuple[str, ...] = ()
    is_sound: bool = True
    """False if no seed finished without collapsing."""
    seeds: int | None = None
    steps: int | None = None
    batch_size: int | None = None
    failed_pairs: int | None = None
    pairs: int | None = None

    @property
    def facts(self) -> tuple[str, ...]:
        """Under `Table.fact_titles`."""
        budget = MISSING if self.steps is None else f"{self.steps:,} × {self.batch_size or MISSING}"
        failed = f"{self.failed_pairs or 0:,} of {self.pairs:,}" if self.pairs else str(self.failed_pairs or MISSING)
        return str(self.seeds or MISSING), budget, failed


@dataclass(frozen=True)
class Block:
    """The lines that are ranked together."""

    test_set: str
    lines: tuple[Line, ...]
    train_set: str | None = None
    fingerprint: str | None = None
    held_out: bool | None = None

    @property
    def test_name(self) -> str:
        return self.test_set + (" (not held out)" if self.held_out is False else "")

    @property
    def title(self) -> str:
        return f"{self.train_set} → {self.test_name}" if self.train_set else self.test_name


@dataclass(frozen=True)
class Table:
    source: str
    """A study, the plain runs, or a paper's table."""
    layout: Layout
    columns: tuple[Column, ...]
    blocks: tuple[Block, ...]
    credit: str | None = None
    """Only published tables have one."""

    @property
    def title(self) -> str:
        return f"{self.source}: {self.layout.title}"

    @property
    def explanation(self) -> str:
        return self.credit or self.layout.explanation

    @property
    def key_titles(self) -> tuple[str, ...]:
        crosses = any(block.train_set for block in self.blocks)
        return (*(("Trained on", "Tested on") if crosses else ("Dataset",)), self.layout.subject)

    @property
    def fact_titles(self) -> tuple[str, ...]:
        return () if self.credit else ("Seeds", "Budget", "Failed pairs")

    @property
    def headings(self) -> tuple[str, ...]:
        return (*self.key_titles, *(column.heading for column in self.columns), *self.fact_titles)

    def keys(self, block: Block, line: Line) -> tuple[str, ...]:
        """Under `key_titles`. A block is named on its first line only."""
        names = (block.train_set or MISSING, block.test_name)[1 - len(self.key_titles) :]
        name = f"{line.name} ({'; '.join(line.notes)})" if line.notes else line.name
        return (*(one if line is block.lines[0] else "" for one in names), name)

    def facts(self, line: Line) -> tuple[str, ...]:
        return () if self.credit else line.facts
