"""Random schemes near the fastest ones."""

import math
import random
from collections.abc import Collection

from jst.autotune.objective import EMPTY, Point, Scheme, Scores

_FEWEST_PARENTS = 10
_MOST_CHANGES = 3


def choose_parent(scores: Scores, rng: random.Random) -> Scheme:
    """One of the fastest tenth of the successful schemes, or of the fastest ten if that is more."""
    ranked = sorted((s for s in scores if math.isfinite(scores[s])), key=scores.__getitem__)
    return rng.choice(ranked[: max(_FEWEST_PARENTS, len(ranked) // 10)] or [EMPTY])


def mutate(parent: Scheme, points: Collection[Point], rng: random.Random) -> Scheme:
    """For each kind of point, add one to three, remove one to three, or do both."""
    child = set(parent)
    for kind in sorted({point.kind for point in points}):
        absent = sorted(point for point in points if point.kind == kind and point not in parent)
        present = sorted(point for point in parent if point.kind == kind)
        for pool in rng.choice([[absent], [present], [absent, present]]):
            child ^= set(rng.sample(pool, min(len(pool), rng.randint(1, _MOST_CHANGES))))
    return frozenset(child)
