"""Whether a contraction or a convolution is cheaper term by term or with a challenge."""

import math
from dataclasses import dataclass
from typing import Literal

from jst.backends.groth16.challenges import GAP_BITS
from jst.backends.terms import fan_in
from jst.circuit.integers import bilinear_shape
from jst.circuit.program import Contraction, Convolution
from jst.tensors import Shape

Fixed = Literal["a", "b"] | None
"""Which operand is a constant."""

_TERMS_IN_TIME, _TERMS_IN_MEMORY = 1024, 128
"""A constraint and its wire take the time of about 1,000 terms, but the memory of only 64. Twice
that memory is accepted for the time that it saves."""
_FEW_TERMS = 1 << 22
"""The memory of fewer terms than these is not worth any time."""


@dataclass(frozen=True)
class Strategy:
    """A way to check form(a, b), and about what it costs."""

    challenge: bool
    constraints: int
    terms: int


def cheaper_strategy(form: Contraction | Convolution, a: Shape, b: Shape, fixed: Fixed) -> Strategy:
    """With a constant side, multiplications are terms and no constraints, but terms add up too."""
    products = math.prod(bilinear_shape(form, a, b)) * fan_in(form, b)
    direct = Strategy(False, 0, products) if fixed else Strategy(False, products, 0)
    if not products or (isinstance(form, Convolution) and fixed == "a"):
        return direct
    folded = _folded(form, a, b, fixed)
    saved = direct.terms - folded.terms
    worth = _TERMS_IN_MEMORY if saved > _FEW_TERMS else _TERMS_IN_TIME
    cheaper = saved > worth * folded.constraints if fixed else products > folded.constraints
    return folded if cheaper else direct


def _folded(form: Contraction | Convolution, a: Shape, b: Shape, fixed: Fixed) -> Strategy:
    """The challenge check, as `bilinear` writes it. A constant is folded by a plain sum."""
    left, right, result = map(math.prod, (a, b, bilinear_shape(form, a, b)))
    if isinstance(form, Contraction):
        (n, k), m = a[-2:], b[-1]
        folds = (fixed != "a") * (left - left // n) + (fixed != "b") * (right - right // m)
        rest = result + result // (n * m) * k + n + m
        return Strategy(True, folds + rest + GAP_BITS, left + right)
    depth = math.prod(b[1:])
    rest = left + result + (1 + a[0]) * form.group * depth + math.prod(a[2:]) + b[0]
    windows = result // b[0] * form.group * depth
    return Strategy(True, (not fixed) * right + rest + GAP_BITS, right + windows)
