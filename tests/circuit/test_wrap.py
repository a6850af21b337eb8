"""The wrap check: its bounds hold for every witness, and it refuses what could wrap."""

from dataclasses import replace

import numpy as np
import pytest

import jst
from jst.backends.transparent.poseidon2 import GOLDILOCKS, PRIME
from jst.circuit import compile as compiler
from jst.circuit.builder import Builder
from jst.circuit.wrap.bounds import Bounds
from jst.circuit.wrap.check import require_no_wrap
from jst.errors import ModelError
from jst.int64 import ops
from jst.int64.file import save_graph
from jst.int64.graph import apply
from tests.circuit.cases import NARROW_CASES
from tests.circuit.helpers import graph_of, without
from tests.circuit.search import witnesses


@pytest.mark.parametrize("name", NARROW_CASES)
def test_bounds_hold_for_every_witness_also_with_an_assertion_missing(name):
    case = NARROW_CASES[name]
    for program in (case.program, without(case.program, case.assertions[-1])):
        bounds = Bounds(case.prime)
        bounds.follow(program.instructions)
        for batch in witnesses(program, case.prime):
            for ref, residues in batch.items():
                if known := bounds[ref]:
                    above = (residues - known.low % case.prime) % case.prime
                    assert above.max(initial=0) <= known.high - known.low, ref


def program_of(write, prime=PRIME):
    builder = Builder(replace(GOLDILOCKS, prime=prime))
    x, y = builder.private("x", (2,)), builder.private("y", (2,))
    builder.assert_range(x, 0, 50)
    builder.assert_range(y, 0, 2)
    builder.layer = "dense_7"
    write(builder, x, y)
    return builder.finish()


@pytest.mark.parametrize(
    "write",
    [
        lambda b, x, y: b.assert_zero(2 * x + y - 1),
        lambda b, x, y: b.assert_range(x * y, -1, 5),
        lambda b, x, y: b.assert_product(x, y, 3 - 2 * y),
        lambda b, x, y: b.assert_product(2 * x + 1, y, 0),
        lambda b, x, y: b.assert_table((2 * x)[:, None], np.array([[-1], [4]])),
        lambda b, x, y: b.assert_zero(x.reshape(1, 2) @ np.array([[1], [1]]) + 1),
    ],
)
def test_an_equation_passes_only_if_its_sides_differ_by_less_than_the_prime(write):
    require_no_wrap(program_of(write))
    with pytest.raises(ModelError, match=r"'dense_7'.*could wrap"):
        require_no_wrap(program_of(write, 101))


def test_advice_that_no_range_bounds_is_refused():
    def rescale(builder, x, y):
        quotient = builder.advice("quotient/1", x.shape, [x, builder.lift(4)], 0)
        builder.assert_range(x - 4 * quotient, 0, 3)

    with pytest.raises(ModelError, match=r"'dense_7'.*no constraint bounds"):
        require_no_wrap(program_of(rescale))


def test_compile_refuses_by_name_should_the_limbs_ever_be_missing(tmp_path, monkeypatch):
    def layers(a, b):
        return apply(ops.Divide(), a, b, layer="softmax")

    model = tmp_path / "m.onnx"
    save_graph(graph_of(layers, (0, 2**40), (1, 2**30)), model)
    jst.compile_model(model, tmp_path / "c", backend="transparent")
    monkeypatch.setattr(compiler, "cut_into_limbs", lambda subject: subject)
    with pytest.raises(ModelError, match=r"'softmax'.*could wrap"):
        jst.compile_model(model, tmp_path / "c", backend="transparent")
