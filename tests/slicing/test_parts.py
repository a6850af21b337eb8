"""Boxes are followed through movement exactly, and cutting takes no memory by the values."""

import tracemalloc

import numpy as np
import pytest

from jst.backends import by_name
from jst.circuit.compile import make_subject
from jst.circuit.layout import Visibility
from jst.int64 import movement, ops
from jst.int64.graph import Tensor, apply, constant, walk
from jst.int64.interval import Interval
from jst.slicing.assemble import assemble
from jst.slicing.parts import Part, Views
from jst.slicing.slicer import Slicer
from tests.circuit.cases import relu, rescale
from tests.circuit.helpers import checked, graph_of


def random_move(rng, x):
    axis, size = int(rng.integers(len(x.shape))), x.size
    match rng.integers(4):
        case 0:
            shape = []
            for _ in range(rng.integers(3)):
                shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
                size //= shape[-1]
            return apply(movement.Reshape((*shape, size)), x)
        case 1:
            return apply(movement.Transpose(tuple(rng.permutation(len(x.shape)).tolist())), x)
        case 2 if size < 2000:
            return apply(movement.Concat(axis), x, x)
    return apply(movement.Take(axis, rng.integers(x.shape[axis], size=rng.integers(1, 7))), x)


def evaluated(root, known):
    for x in walk([root], known):
        known[x] = x.op.evaluate(*(known[operand] for operand in x.operands))
    return known[root]


@pytest.mark.parametrize("seed", range(8))
def test_any_box_of_any_view_has_the_values_that_numpy_gives(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        x = origin = Tensor(tuple(rng.choice([1, 2, 3, 6, 70], 3).tolist()), Interval(0, 10**6))
        for _ in range(3):
            x = random_move(rng, x) if x.size < 5000 else x
        values = np.arange(origin.size).reshape(origin.shape)
        ends = (sorted(rng.choice(size + 1, 2, replace=False).tolist()) for size in x.shape)
        part, views = Part(x, tuple(range(*each) for each in ends)), Views()
        leaves = {each: each.leaf() for each in views.origins(part)}
        built = views.build(part, {}, leaves.__getitem__)
        found = evaluated(built, {leaf: each.of(values) for each, leaf in leaves.items()})
        np.testing.assert_array_equal(found, part.of(evaluated(x, {origin: values})), strict=True)


@pytest.mark.parametrize(("axis", "rows"), [(0, range(3, 5)), (1, range(100, 230))])
def test_some_heads_or_some_tokens_read_nothing_else(axis, rows):
    origin = Tensor((512, 768), Interval(0, 1))
    heads = apply(movement.Transpose((1, 0, 2)), apply(movement.Reshape((512, 12, 64)), origin))
    flat = apply(movement.Reshape((12 * 512, 64)), heads)
    part = Part.whole(apply(movement.Reshape(heads.shape), flat)).rows(axis, rows)
    assert sum(x.size for x in Views().origins(part)) == part.size


def test_a_batch_of_a_billion_values_is_cut_along_its_samples_in_little_memory():
    weights, zero = constant(np.random.default_rng(0).integers(-99, 99, (256, 256))), constant(0)

    def layers(x):
        for _ in range(3):
            x = relu(checked(rescale(apply(ops.MatMul(), x, weights, zero), 1024), -999, 999))
        return apply(movement.Take(1, np.array([0])), x)

    backend, graph = by_name("transparent"), graph_of(layers, (0, 999), shape=(10**6, 256))
    tracemalloc.start()
    slicer = Slicer(make_subject(graph, backend.field, Visibility()), backend.costs())
    plan = slicer.plan(16 * 10**9)
    assemble(plan, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    crossing = sum(part.size for link in plan.links for part in link.parts)
    assert len(plan.ends) > 10 and peak < 100e6 and crossing < 256 * 10**6 / 20
