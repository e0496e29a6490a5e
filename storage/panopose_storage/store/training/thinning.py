"""The frames of long footage that a short training draws from, so that only those need labels and features.

They depend on the footage and on their number alone: all seeds, stages and trials share them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from panopose.tracking.tours import partners_of
from panopose_storage.store import Span, Split, Store, StoredSequence

GAPS_DEG = (2.0, 4.0, 6.0)
"""The parallax between kept frames, in turn: near enough for the tracker and for stereo, and not all alike."""
EXCERPT_FRAMES = 20
"""They reach over more parallax than the widest pair."""
_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Excerpt:
    """Two or more frames of a span, in order. Or a tour's photos on one side of the split."""

    sequence: StoredSequence
    indices: Sequence[int]

    @classmethod
    def whole(cls, span: Span) -> "Excerpt":
        return cls(span.sequence, range(span.start, span.stop))

    @property
    def start(self) -> int:
        return self.indices[0]

    @property
    def stop(self) -> int:
        return self.indices[-1] + 1


def excerpts(store: Store, split: Split, most_frames: int | None, in_pairs: bool = True) -> list[Excerpt]:
    """Tours are never thinned. Their photos need a partner on their own side, if they are drawn `in_pairs`."""
    found = _of_spans([span for span in store.spans(split) if not span.sequence.is_tour], split, most_frames)
    for tour in (one for one in store.sequences if one.is_tour):
        photos = store.frames_of(tour, split)
        if photos := list(partners_of(tour.summary.pairs, photos)) if in_pairs else photos:
            found.append(Excerpt(tour, photos))
    return found


def _of_spans(spans: list[Span], split: Split, most_frames: int | None) -> list[Excerpt]:
    """All of the split if it is short. Else frames at wider gaps, and if those are still too many, short runs of them.

    `most_frames` is training's number. Held-out footage keeps fewer.
    """
    if most_frames is None:
        return list(map(Excerpt.whole, spans))
    most = max(most_frames if split == "train" else round(_VALIDATION_SHARE * most_frames), EXCERPT_FRAMES)
    if (total := sum(span.stop - span.start for span in spans)) <= most:
        return list(map(Excerpt.whole, spans))
    thinned = list(map(_at_gaps, spans))
    if sum(len(one.indices) for one in thinned) > most:
        return _runs(thinned, most)
    counts = (max((span.stop - span.start) * most // total, 2) for span in spans)
    return [
        _evenly(Excerpt.whole(span), count) if count > len(one.indices) else one
        for span, one, count in zip(spans, thinned, counts, strict=True)
    ]


@lru_cache(maxsize=1024)
def summed_parallax(sequence: StoredSequence) -> np.ndarray:
    return np.cumsum(sequence.parallax_deg(), dtype=np.float64)


def _at_gaps(span: Span) -> Excerpt:
    """The first and the last frame, and between them the last before each gap is exceeded."""
    along, last = summed_parallax(span.sequence), span.stop - 1
    kept = [span.start]
    while kept[-1] < last:
        reach = along[kept[-1]] + GAPS_DEG[(len(kept) - 1) % len(GAPS_DEG)]
        kept.append(min(max(int(np.searchsorted(along, reach, "right")) - 1, kept[-1] + 1), last))
    return Excerpt(span.sequence, kept)


def _evenly(excerpt: Excerpt, count: int) -> Excerpt:
    rows = np.linspace(0, len(excerpt.indices) - 1, count).round().astype(int)
    return Excerpt(excerpt.sequence, [excerpt.indices[row] for row in rows])


def _runs(thinned: list[Excerpt], most: int) -> list[Excerpt]:
    runs = [
        Excerpt(one.sequence, indices.tolist())
        for one in thinned
        for indices in np.array_split(one.indices, max(round(len(one.indices) / EXCERPT_FRAMES), 1))
    ]
    count = max(len(runs) * most // sum(len(one.indices) for one in runs), 1)
    return [runs[int((number + 0.5) * len(runs) / count)] for number in range(count)]
