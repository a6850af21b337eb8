import random

import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jst.graph.io import load_model
from jst.graph.regions import (
    Region,
    RegionError,
    RegionPattern,
    RegionType,
    Wiring,
    find_regions,
    format_tree,
    group_by_pattern,
)
from tests.autotune.helpers import chain, leaves, model_of, residual_net, root_of


def members(root):
    return [list(region.members) for region in leaves(root)]


def pattern(body, nodes=None, **weights):
    wiring = Wiring(model_of(body, **weights).graph)
    return RegionPattern.of(Region(wiring, nodes or range(len(wiring.nodes))))


def test_a_chain_runs_through_the_next_fork():
    root = root_of("a = Relu(x) b = Neg(a) c = Exp(b) d = Sin(b) y = Add(c, d)")
    assert members(root) == [[0, 1], [2, 4], [3]]


def test_a_fork_takes_its_branches_the_join_and_two_more():
    root = root_of("a = Relu(x) b = Neg(a) c = Exp(a) d = Add(b, c) " + chain(["Sin"] * 3, "d"))
    assert members(root) == [[0, 1, 2, 3, 4, 5], [6]]


@pytest.mark.parametrize(("length", "joined"), [(8, True), (9, False)])
def test_a_join_is_under_ten_steps_away(length, joined):
    root = root_of(f"a = Relu(x) {chain(['Neg'] * length, 'a', result='b')} y = Add(a, b)")
    assert (members(root)[0] != [0]) == joined


def test_a_fork_with_an_escaping_branch_stands_alone():
    root = root_of("a = Relu(x) b = Neg(a) c = Exp(a) y = Add(b, c) w = Sin(b)", "y w")
    assert members(root)[0] == [0]


def test_long_regions_split_by_size_and_by_heavy_operators():
    root = root_of(chain(["Neg"] * 23))
    assert [len(nodes) for nodes in members(root)] == [10, 10, 3]
    assert [(r.id, r.type, r.level) for r in root.walk()[:3]] == [
        (0, RegionType.ROOT, 2),
        (1, RegionType.COMPOSITE, 1),
        (2, RegionType.LEAF, 0),
    ]
    heavy = root_of(chain(["GlobalMaxPool", "Relu"] * 5))
    assert [len(nodes) for nodes in members(heavy)] == [6, 4]
    assert len(leaves(find_regions(root.wiring.graph, max_sequence_size=4))) == 6


def test_boundaries_leave_out_constants():
    block = leaves(find_regions(load_model(residual_net()).graph))[1]
    assert [[value.name for value in side] for side in (block.inputs, block.outputs)] == [
        ["r0"],
        ["r1"],
    ]


def test_what_a_subgraph_reads_counts_as_read():
    branch = "b () => (float[2,8] o) { o = Neg(a) }"
    root = root_of(f"a = Relu(x) y = If(z) <then_branch = {branch}, else_branch = {branch}>")
    assert root.wiring.consumers == [[1], []]


def random_graph(rng, size):
    values = [ir.Value(name="x")]
    nodes = []
    for _ in range(size):
        operands = [rng.choice(values[-4:]) for _ in range(rng.choice([1, 1, 2]))]
        nodes.append(ir.node(rng.choice(["Conv", "Add", "Relu"]), operands))
        values.append(nodes[-1].outputs[0])
    return ir.Graph(values[:1], values[-1:], nodes=nodes)


def paths(wiring, node):
    rest = [path for consumer in wiring.consumers[node] for path in paths(wiring, consumer)]
    return [[node, *path] for path in rest or [[]]]


@settings(max_examples=40)
@given(st.randoms(use_true_random=False))
def test_joins_match_a_search_of_all_paths_and_each_node_has_one_leaf(rng):
    root = find_regions(random_graph(rng, 18))
    assert sorted(index for nodes in members(root) for index in nodes) == list(range(18))
    for node in range(18):
        routes = paths(root.wiring, node)
        join = min(set.intersection(*(set(route[1:]) for route in routes)), default=None)
        near = join is not None and max(route.index(join) for route in routes) < 10
        assert root.wiring.join(node) == (join if near else None)


def test_a_very_deep_graph_needs_no_recursion():
    root = find_regions(random_graph(random.Random(0), 5000))
    assert RegionPattern.of(root).size == 5000


def test_repeated_blocks_share_a_pattern_across_models():
    first, second = (find_regions(load_model(residual_net(3, seed)).graph) for seed in (0, 1))
    groups = group_by_pattern(leaves(first))
    assert [len(instances) for instances in groups.values()] == [1, 3, 1]
    assert list(groups) == list(group_by_pattern(leaves(second)))
    assert all(len(each.digest) == 32 for each in groups)


def test_attributes_count_to_four_digits():
    near, nearer, far = (pattern(f"y = Elu<alpha={a}>(x)") for a in (0.12341, 0.12342, 0.1236))
    assert near == nearer != far
    assert hash(near) == hash(nearer)


def test_wiring_counts_and_symmetric_order_does_not():
    start = "a = Relu(x) b = Relu(a) "
    assert pattern(start + "y = Add(a, b)") == pattern(start + "y = Add(b, a)")
    assert pattern(start + "y = Sub(a, b)") != pattern(start + "y = Sub(b, a)")
    assert pattern(start + "y = Add(a, b)") != pattern(start + "y = Add(b, b)")


def test_the_origin_of_a_symmetric_operand_counts():
    bodies = ["a = Relu(x) y = Mul(a, z)", "a = Neg(x) y = Mul(a, z)", "a = Relu(x) y = Mul(a, k)"]
    assert len({pattern(body, [1], k=1.0) for body in bodies}) == 3


def test_a_composite_orders_its_children_and_keeps_their_wiring():
    def composite(last, order):
        wiring = Wiring(model_of(f"a = Relu(x) b = Neg(x) y = {last}").graph)
        return RegionPattern.of(Region(wiring, children=[Region(wiring, [i]) for i in order]))

    assert composite("Sub(a, b)", [0, 1, 2]) == composite("Sub(a, b)", [2, 1, 0])
    assert composite("Sub(a, b)", [0, 1, 2]) != composite("Sub(b, a)", [0, 1, 2])


def test_bad_indices_and_mismatched_patterns_are_errors():
    root = find_regions(load_model(residual_net()).graph)
    for index in (-1, 99):
        with pytest.raises(RegionError, match=f"node {index}"):
            Region(root.wiring, [index])
    stem, block, twin, _ = leaves(root)
    assert RegionPattern.of(block).matches(twin) and not RegionPattern.of(block).matches(stem)
    with pytest.raises(RegionError, match="has pattern"):
        RegionPattern.of(block).match(stem)


def test_the_tree_is_indented_by_depth():
    lines = format_tree(root_of(chain(["Neg"] * 11)), note=lambda region: f"<{region.level}>")
    assert [line.split("  ")[0] for line in lines[:2]] == ["ROOT 0", "`- COMPOSITE 1"]
    assert lines[3].startswith("   `- LEAF 3") and lines[3].endswith("Neg  <0>")
