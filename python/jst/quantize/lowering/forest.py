"""Decision trees without branches: every test is made, and exactly one leaf of each tree is 1."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from jst.quantize.algebra import concat, take
from jst.quantize.lowering.compare import at_least, equal
from jst.quantize.real import UnsupportedError, Value, lift
from jst.tensors import Array

_COMPARE: dict[str, Callable[[Value, Array], Value]] = {
    "LEQ": lambda x, threshold: at_least(threshold, x),
    "GTE": at_least,
    "EQ": equal,
}
_OPPOSITES = {"GT": "LEQ", "LT": "GTE", "NEQ": "EQ"}


@dataclass(frozen=True, order=True)
class Test:
    """Whether a feature is LEQ, GTE or EQ a threshold."""

    mode: str
    feature: int
    threshold: float


@dataclass(frozen=True)
class Branch:
    """An inner node, and where each outcome of its test leads."""

    test: Test
    yes: Hashable
    no: Hashable

    @classmethod
    def of(cls, mode: str, feature: int, threshold: float, yes: Hashable, no: Hashable) -> "Branch":
        """A branch in any of ONNX's modes, such as "LT"."""
        if mode in _OPPOSITES:
            mode, yes, no = _OPPOSITES[mode], no, yes
        if mode not in _COMPARE:
            raise UnsupportedError(f"branches of mode {mode} are not supported")
        return cls(Test(mode, feature, threshold), yes, no)


def reach(
    x: Value, roots: Iterable[Hashable], branches: Mapping[Hashable, Branch]
) -> tuple[list[Hashable], Value]:
    """The leaves (all nodes but `branches`), and for each a column: 1 where x's row ends there."""
    tests = sorted({branch.test for branch in branches.values()})
    column = {test: index for index, test in enumerate(tests)}
    outcomes = _outcomes(x, tests) if tests else x
    level, leaves, columns = list(roots), [], []
    reached = lift(np.ones((x.shape[0], len(level)), np.int64))
    seen: set[Hashable] = set()
    while level:
        if ends := [index for index, key in enumerate(level) if key not in branches]:
            leaves += [level[index] for index in ends]
            columns.append(take(reached, ends, 1))
        inner = [index for index, key in enumerate(level) if key in branches]
        before = len(seen)
        seen.update(level[index] for index in inner)
        if len(seen) != before + len(inner):
            raise UnsupportedError("its nodes do not form trees")
        forks = [branches[level[index]] for index in inner]
        level = [fork.yes for fork in forks] + [fork.no for fork in forks]
        if forks:
            passed = take(outcomes, [column[fork.test] for fork in forks], 1)
            reached = take(reached, inner * 2, 1) * concat([passed, 1 - passed], 1)
    return leaves, concat(columns, 1)


def _outcomes(x: Value, tests: list[Test]) -> Value:
    """A column for each of the sorted tests."""
    parts = []
    for mode in sorted({test.mode for test in tests}):
        chosen = [test for test in tests if test.mode == mode]
        thresholds = np.array([test.threshold for test in chosen])
        if mode == "EQ" and (thresholds % 1).any():
            raise UnsupportedError("equality of these floats would not survive rounding")
        parts.append(_COMPARE[mode](take(x, [test.feature for test in chosen], 1), thresholds))
    return concat(parts, 1)
