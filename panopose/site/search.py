"""Search by appearance: which views may show the same place, whatever their yaw."""

import numpy as np
from scipy.cluster.vq import kmeans2

from panopose.geometry.rays import normalised
from panopose.site.views import View

SHORTLIST = 48
WORDS = 32


def likenesses(views: list[View]) -> dict[tuple[int, int], float]:
    """Of ascending pairs of views. Each view is compared patch by patch with its shortlist only.

    A patch counts by how much better its best match in a view is than in most. So a wall or a floor counts for nothing,
    and a sofa that shows through a door for much.
    """
    patches, found = [_telling(view) for view in views], dict[tuple[int, int], float]()
    for first, others in enumerate(_shortlists(patches)):
        best = np.stack([(patches[first] @ patches[other].T).max(axis=1, initial=0) for other in others])
        excess = (best - np.quantile(best, 0.6, axis=0)).clip(min=0)
        for second, score in zip(others.tolist(), np.square(excess).sum(axis=1), strict=True):
            pair = min(first, second), max(first, second)
            found[pair] = max(found.get(pair, 0), float(score))
    return found


def _telling(view: View) -> np.ndarray:
    """The patches that show the scene, but for those at the poles."""
    rows = len(view.patches) // 8
    patches = view.patches[rows:-rows].reshape(-1, view.patches.shape[-1])
    return patches[patches.any(axis=1)]


def _shortlists(patches: list[np.ndarray]) -> np.ndarray:
    """By VLAD (Jégou et al., 2010) over words of this site. It sums over patches, so it is the same at any yaw."""
    similarity = np.zeros((len(patches),) * 2)
    if len(patches) > SHORTLIST + 1 and len(pool := np.concatenate([one[::7] for one in patches])) > WORDS:
        words = kmeans2(pool, WORDS, minit="++", rng=0)[0]
        descriptors = np.stack([_vlad(one, words) for one in patches])
        descriptors = normalised(descriptors - descriptors.mean(axis=0))
        similarity = descriptors @ descriptors.T
    np.fill_diagonal(similarity, -np.inf)
    return np.argsort(-similarity, axis=1, kind="stable")[:, : min(SHORTLIST, len(patches) - 1)]


def _vlad(patches: np.ndarray, words: np.ndarray) -> np.ndarray:
    members = (patches @ normalised(words).T).argmax(axis=1) == np.arange(WORDS)[:, None]
    return normalised(members @ patches - members.sum(axis=1)[:, None] * words).ravel()
