"""Returning the most sensitive nodes to FP32 until the error fits."""

from collections.abc import Callable, Collection, Sequence

from jst import progress

_MOST_GROUPS = 48


def nodes_to_raise(
    candidates: Sequence[str],
    sensitivity: Callable[[Collection[str]], float],
    fits: Callable[[Collection[str]], bool],
) -> dict[str, float]:
    """Few of the `candidates` whose raising `fits`, each with the error it or its group causes.

    Raising none must not fit, and raising all must. `sensitivity` is the error with only the
    given nodes low. A long list is ranked in groups of neighbours, and the groups that must be
    raised are then split again, so that the number of trials grows with the logarithm of its size.
    """
    while True:
        size = -(-len(candidates) // _MOST_GROUPS)
        groups = [candidates[start : start + size] for start in range(0, len(candidates), size)]
        errors = [sensitivity(group) for group in progress.track(groups, "Ranking nodes")]
        ranked = sorted(zip(errors, groups, strict=True), key=lambda pair: -pair[0])
        count = _shortest_prefix([group for _, group in ranked], fits)
        raised = {name: error for error, group in ranked[:count] for name in group}
        if size == 1 or 4 * len(raised) > 3 * len(candidates):
            return raised
        candidates = [name for name in candidates if name in raised]


def _shortest_prefix(
    groups: Sequence[Sequence[str]], fits: Callable[[Collection[str]], bool]
) -> int:
    """Bisect. Error need not fall steadily, but the count returned was seen to fit."""
    too_few, enough = 0, len(groups)
    while enough - too_few > 1:
        count = (too_few + enough) // 2
        if fits({name for group in groups[:count] for name in group}):
            enough = count
        else:
            too_few = count
    return enough
