"""In any cut, a private value has one source, and no slice can read another value in its place."""

import numpy as np
import pytest

from jst.backends.transparent.poseidon2 import GOLDILOCKS
from jst.circuit.builder import Builder
from jst.circuit.check import violations
from jst.circuit.layout import Visibility
from jst.circuit.program import Advice, AssertRange, Commitment, InheritRange, Private
from jst.circuit.solve import public_values, solve
from jst.circuit.store import to_bytes
from jst.circuit.wrap.check import require_no_wrap
from jst.errors import ModelError
from jst.int64 import movement, ops
from jst.int64.graph import apply, constant
from jst.slicing.assemble import LINKS
from jst_ops.window import Window
from tests.circuit.helpers import checked, compile_graph, graph_of, privates_of
from tests.circuit.test_visibility import model
from tests.slicing.helpers import Cut


def shared_everywhere(x):
    """Overlapping windows, weights that every tile reads, a skip connection and a view."""
    weights, bias = constant(np.array([[[1, -2, 3]]])), constant(np.array([1]))
    wide = apply(ops.Conv(Window((3,), (1,), (1, 1), (1,)), 1), x, weights, bias)
    narrow = apply(ops.Relu(), checked(apply(ops.Rescale(4), wide), -12, 12))
    return apply(ops.Mul(), narrow, apply(movement.Take(2, np.arange(6)[::-1]), x))


@pytest.fixture(scope="module", params=range(3))
def solved(request):
    graph = graph_of(shared_everywhere, (-7, 9), shape=(1, 1, 6))
    visibility = Visibility("hashed", "public", "hashed")
    cut = Cut(graph, visibility, seed=request.param, tiles=3)
    sample = {"x0": np.array([[[3, -2, 0, 5, 1, -4]]])}
    privates = privates_of(compile_graph(graph, visibility), graph, sample)
    assert cut.publics(privates) and len(cut.slices) > 1
    return cut, list(cut.solved(privates))


def test_each_value_of_an_input_or_a_weight_enters_in_one_slice(solved):
    cut, slices = solved
    sizes = {name: tensor.size for tensor, name in cut.subject.names.items()}
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
    numbers = {
        name: starts[name] + np.arange(tensor.size).reshape(tensor.shape)
        for tensor, name in cut.subject.names.items()
    }
    entered = []
    for each, privates, _ in slices:
        values = solve(each.program, privates | numbers)
        for ref, instruction in enumerate(each.program.instructions):
            if isinstance(instruction, Advice) and instruction.hint == "copy/1":
                entered += values[ref].ravel().tolist()
    assert sorted(entered) == list(range(sum(sizes.values())))


def test_cuts_show_nothing_of_hashed_weights():
    def programs(seed):
        cut = Cut(model(seed), Visibility(weights="hashed"), tiles=2)
        assert len(cut.slices) > 1
        return [to_bytes(each.program) for each in cut.slices]

    assert programs(1) == programs(2)


def test_each_received_value_is_in_its_digest_and_range_checked(solved):
    tried = 0
    for each, privates, values in solved[1]:
        program, honest = each.program, public_values(each.program, values)
        for x in program.instructions:
            if not (isinstance(x, Private) and x.name.startswith("jst.link.")):
                continue
            place = each.links.index(int(x.name.split(".")[2])) - len(each.links)
            for index in np.ndindex(x.shape):
                changed = np.array(privates[x.name], object)
                changed[index] += 1 << 40
                forged = solve(program, privates | {x.name: changed})
                assert public_values(program, forged)[place] != honest[place]
                broken = {program.layers[ref] for ref in violations(program, forged)}
                assert LINKS in broken or not x.shape
                tried += 1
    assert tried


@pytest.mark.parametrize(
    ("op", "peaks"), [(ops.Add(), (2**60 - 1, 2**58)), (ops.Mul(), (2**30,) * 2)]
)
def test_no_received_value_can_carry_into_its_neighbour(op, peaks):
    """Limbs are joined in sums that are wider than any tensor which stays in one piece."""
    bounds = [(-peak, peak) for peak in peaks]
    graph = graph_of(lambda *xs: checked(apply(op, *xs), -(2**59), 2**59), *bounds, shape=(2,))
    cut = Cut(graph, Visibility(), tiles=1, ends=lambda x: range(1, len(x)), field=GOLDILOCKS)
    assert max(x.signed_bits for x in cut.plan.order.intervals.values()) > GOLDILOCKS.most_bits
    privates = {"x0": np.array([5, -7]), "x1": np.array([11, 13])}
    assert cut.publics(privates)
    for each, known, values in cut.solved(privates):
        program = each.program
        named = {x.name: ref for ref, x in enumerate(program.instructions) if hasattr(x, "name")}
        for name in (x for x in named if x.startswith("jst.link.") and known[x].size == 2):
            forged = solve(program, known | {name: known[name] + [1 << GOLDILOCKS.limb_bits, -1]})
            digest = named[f"link {name.split('.')[2]}"]
            assert (forged[digest] != values[digest]).any() or list(violations(program, forged))


@pytest.mark.parametrize("seed", range(3))
def test_a_committed_link_ties_each_value_and_checks_no_range_again(seed):
    graph = graph_of(shared_everywhere, (-7, 9), shape=(1, 1, 6))
    cut = Cut(graph, Visibility(), seed=seed, tiles=3, field=GOLDILOCKS, least_committed=1)
    privates, tried = {"x0": np.array([[[3, -2, 0, 5, 1, -4]]])}, 0
    assert cut.publics(privates)
    for each, known, values in cut.solved(privates):
        program, honest = each.program, public_values(each.program, values)
        for ref, x in enumerate(program.instructions):
            if not (isinstance(x, Private) and x.name.startswith("jst.link.")):
                continue
            ranges = [y for y in program.instructions if isinstance(y, AssertRange) and y.x == ref]
            assert list(map(type, ranges)) == [InheritRange]
            end = len(honest) - 4 * each.links[::-1].index(int(x.name.split(".")[2]))
            for index in np.ndindex(x.shape):
                changed = np.array(known[x.name])
                changed[index] += 1
                forged = public_values(program, solve(program, known | {x.name: changed}))
                assert forged[end - 4 : end] != honest[end - 4 : end]
                tried += 1
    assert tried


@pytest.mark.parametrize("tiles", [1, 2])
def test_what_a_receiver_inherits_its_sender_has_checked(tiles):
    """Each step is a slice, so an input leaves its owner before its range check and its table."""
    table = constant(np.arange(4) ** 2)

    def reread(x):
        early = apply(ops.Add(), x, x)
        return apply(ops.Add(), early, apply(ops.Lookup(), checked(x, 0, 3), table))

    def everywhere(steps):
        return range(1, len(steps))

    graph = graph_of(reread, (-7, 9), shape=(2,))
    cut = Cut(
        graph, Visibility(), tiles=tiles, ends=everywhere, field=GOLDILOCKS, least_committed=1
    )
    assert cut.publics({"x0": np.array([0, 3])})
    for x in ([-1, 3], [0, 4], [10, 0], [2**40, 0]):
        for each, _, values in cut.solved({"x0": np.array(x)}):
            broken = [each.program.instructions[ref] for ref in violations(each.program, values)]
            assert not any(isinstance(one, InheritRange) for one in broken)
            if broken:
                break
        assert broken
    written = [one for each in cut.slices for one in each.program.instructions]
    assert sum(isinstance(one, InheritRange) for one in written) > 2


def test_a_range_is_inherited_only_through_a_stated_commitment():
    builder = Builder(GOLDILOCKS)
    salt, x = builder.private("salt", (4,)), builder.private("x", (3,))
    builder.emit(InheritRange(x.ref, 0, 9))
    root = builder.emit(Commitment((4,), (salt.ref, x.ref)))
    with pytest.raises(ModelError, match="no link ties"):
        require_no_wrap(builder.finish())
    builder.public("link", builder.wire(root))
    require_no_wrap(builder.finish())
