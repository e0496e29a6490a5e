"""What training on panoramas added over the best that a user gets without it, as one sentence.

Each thing is credited to the part that earns it. So a solver that needs no training, or a tracker that needs no
network, never counts as a gain.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from panopose.evaluation.results import BASE, FITTED, FIVE_POINT, PRIORS, START, STEREO, TRAINED, UNTRAINED

MARGIN = 0.02
"""An error is better or worse than another when it differs by more than this share."""
SHARE_MARGIN = 0.05
"""The same for the share of wide pairs that are right, as a difference. A few pairs decide it."""
HARMED_POSE, HARMED_SHARE = 1.5, 0.15
"""The factor on a pose's error, and the loss of wide pairs, that count as harm. A few pairs' median varies much."""
MAX_FAILED_SHARE = 0.1

Scores = Mapping[str, Mapping[str, float]]
"""By system, the metrics and counts that it has."""


@dataclass(frozen=True)
class Topic:
    words: str
    metric: str
    stand_in: str | None
    """The metric to go by without truth."""
    baselines: tuple[str, ...]
    own: str = TRAINED


ONE_IMAGE = Topic("range from one image", "single_image_depth_mre", "vs_stereo_single_image_mre", PRIORS)
FOOTAGE = Topic("range from footage", "completed_depth_mre", None, PRIORS, own=FITTED)
POSES = (
    Topic("rotation", "rre_median_deg", "vs_tracker_rre_median_deg", (STEREO, FIVE_POINT, *PRIORS)),
    Topic("direction", "rtae_median_deg", "vs_tracker_rtae_median_deg", (STEREO, FIVE_POINT, *PRIORS)),
    Topic("scale", "rse_median", "vs_tracker_rse_median", (STEREO, *PRIORS)),
)
WIDE = Topic("wide pairs", "wide_right", "vs_tracker_wide_right", (FIVE_POINT, *PRIORS))
_NAMES = {STEREO: "tracker", FIVE_POINT: "five-point", BASE: "base model", START: "starting model"}


@dataclass(frozen=True)
class Comparison:
    """Of the trained network with the best baseline."""

    topic: Topic
    has_truth: bool
    value: float
    baseline: str
    """In words."""
    best: float
    is_harm: bool = False
    """Whether the baseline is what training started from, and is clearly better."""

    @property
    def outcome(self) -> int:
        """1 if training gained, -1 if the baseline is ahead, and 0 for a tie."""
        if self.topic is WIDE:
            return (self.value > self.best + SHARE_MARGIN) - (self.value < self.best - SHARE_MARGIN)
        return (self.value < (1 - MARGIN) * self.best) - (self.value > (1 + MARGIN) * self.best)

    @property
    def figures(self) -> str:
        form = "{:.0%}" if self.topic is WIDE else "{:.3g}°" if self.topic in POSES[:2] else "{:.3g}"
        return f"({form.format(self.value)}, {self.baseline} {form.format(self.best)})"

    @property
    def change(self) -> str:
        """By how much, and the figures."""
        share = f" by {abs(1 - self.value / self.best):.0%}" if self.best else ""
        return f"{self.topic.words}{share} {self.figures}"


def compare(scores: Scores, has_solver: bool, origin: str) -> Iterator[Comparison]:
    """Each topic that the trained network and a baseline were both measured on. Training started from `origin`."""
    for topic in (ONE_IMAGE, FOOTAGE, *POSES, WIDE):
        own = scores.get(topic.own, {})
        if (metric := next((one for one in (topic.metric, topic.stand_in) if one in own), None)) is None:
            continue
        others = {name: scores[name][metric] for name in topic.baselines if metric in scores.get(name, {})}
        # A median leaves out the pairs that failed, so it flatters a system that gave up on many.
        others = {name: value for name, value in others.items() if not (topic in POSES and loses_pairs(scores[name]))}
        if others:
            is_harm = origin in others and _is_harm(topic, own[metric], others[origin])
            best = origin if is_harm else (max if topic is WIDE else min)(others, key=others.__getitem__)
            name = _name(best, topic, has_solver)
            yield Comparison(topic, metric == topic.metric, own[metric], name, others[best], is_harm)


def _is_harm(topic: Topic, trained: float, start: float) -> bool:
    if topic is WIDE:
        return trained < start - HARMED_SHARE
    return trained > (HARMED_POSE if topic in POSES else 1 + MARGIN) * start and topic is not FOOTAGE


def loses_pairs(row: Mapping[str, float]) -> bool:
    return row["failed_pairs"] > MAX_FAILED_SHARE * row["pairs"]


def _name(system: str, topic: Topic, has_solver: bool) -> str:
    is_solved = has_solver and topic not in (ONE_IMAGE, FOOTAGE)
    name = f"untrained {'solver' if is_solved else 'network'}" if system == UNTRAINED else _NAMES[system]
    return f"stereo with the {name}" if topic is FOOTAGE else name


def stand_ins(comparisons: list[Comparison]) -> list[str]:
    """What took the place of truth."""
    lacking = [one.topic for one in comparisons if not one.has_truth]
    return ["stereo's range"] * (ONE_IMAGE in lacking) + ["the tracker's poses"] * bool(set(lacking) - {ONE_IMAGE})


def sentence(comparisons: list[Comparison]) -> str:
    """The gains, then the harm, then the rest."""
    gained = [one for one in comparisons if one.outcome > 0]
    harmed = [one for one in comparisons if one.is_harm]
    cuts = [f"of {one.change}" for one in gained if one.topic is not WIDE]
    gains = [f"cut the error {_listed(cuts, 'and')}"] if cuts else []
    gains += [f"got more wide pairs right {one.figures}" for one in gained if one.topic is WIDE]
    rises = [f"of {one.change}" for one in harmed if one.topic is not WIDE]
    harms = [f"raised the error {_listed(rises, 'and')}"] if rises else []
    harms += [f"got fewer wide pairs right {one.figures}" for one in harmed if one.topic is WIDE]
    clauses = [", and ".join(gains), ", and ".join(harms)]
    clauses.append(_nothing([one for one in comparisons if one not in gained + harmed]))
    given = " and ".join(stand_ins(comparisons))
    subject = f"With {given} in place of truth, training" if given else "Training"
    return f"{subject} {'; it '.join(filter(None, clauses))}."


def _nothing(comparisons: list[Comparison]) -> str:
    parts, baselines = [], dict.fromkeys(one.baseline for one in comparisons)
    form = "to {}, where {} {}" if len(baselines) < 3 else "to {} ({} {})"
    for baseline in baselines:
        own = [one for one in comparisons if one.baseline == baseline]
        topics = [one.topic for one in own]
        words = ("poses" if one in POSES and set(POSES) <= set(topics) else one.words for one in topics)
        who = baseline if baseline.startswith((STEREO, FIVE_POINT)) else f"the {baseline}"
        standing = "is best" if all(one.outcome for one in own) else "is as good"
        parts.append(form.format(_listed(list(dict.fromkeys(words)), "or"), who, standing))
    return f"added nothing {_listed(parts, 'or', comma=',')}" if parts else ""


def _listed(items: list[str], last: str, comma: str = "") -> str:
    return f"{', '.join(items[:-1])}{comma} {last} {items[-1]}" if items[1:] else items[0]
