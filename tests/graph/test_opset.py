import numpy as np
import pytest

from jst.errors import ModelError
from jst.graph.io import check_model, load_model, to_proto
from jst.graph.passes.opset import UpgradeOpset
from jst.graph.prepare import prepare
from tests.graph.helpers import assert_same, normal, ops, parse, prepared, run_plain, sample_for

WEIGHTS = {
    "up": np.array([1, 1, 1.5, 2.5], np.float32),
    "down": np.array([1, 1, 0.6, 0.7], np.float32),
    "none": np.zeros(0, np.float32),
    "sizes": np.array([2, 4, 5, 7]),
    "index": np.zeros((1, 1, 1, 1), np.int64),
    "update": normal(1, 1, 1, 1),
    "c": np.abs(normal(4)),
    "each": np.abs(normal(4, 3, 5)),
    "pair": normal(2),
    "grid": normal(2, 3, 3, 2),
    "boxes": np.array([[0, 0, 2, 2]], np.float32),
    "image": np.array([1]),
}
CASES = [
    *(
        (11, f"y = {op}{axis}(x)")
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis = 3>", "<axis = -2>", "<axis = 0>")
    ),
    (7, "y = BatchNormalization<spatial = 1, momentum = 0.9>(x, c, c, c, c)"),
    (7, "y = BatchNormalization<spatial = 0>(x, each, each, each, each)"),
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)"),
    (9, 'y = Upsample<mode = "linear">(x, up)'),
    (9, "y = Upsample(x, up)"),
    (10, "y = Resize(x, up)"),
    (10, "y = Resize(x, down)"),
    (10, 'y = Resize<mode = "linear">(x, down)'),
    (11, "y = Resize(x, none, none, sizes)"),
    (9, "y = Slice<starts = [1], ends = [9]>(x)"),
    (9, "y = Slice<starts = [1, 0], ends = [9, -1], axes = [3, 1]>(x)"),
    (9, "y, i = TopK<k = 2>(x)"),
    (9, "y = Scatter(x, index, update)"),
    (7, "y = Clip<max = 0.5>(x)"),
    (7, "y = Clip<min = -0.5>(x)"),
    (7, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 2.5>(x)"),
    (7, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], mode = "reflect">(x)'),
    (7, "y, mask = Dropout<ratio = 0.3>(x)"),
    (11, "u = Unsqueeze<axes = [0, 2]>(x)  y = Squeeze<axes = [0]>(u)"),
    (11, "a, y = Split<axis = 1, split = [1, 3]>(x)"),
    (11, "a, y = Split<axis = 1>(x)"),
    *(
        (11, f"y = Reduce{kind}{axes}(x)")
        for kind in ("Sum", "Mean", "L2", "Max")
        for axes in ("", "<axes = [1, -1], keepdims = 0>")
    ),
    (10, "y = RoiAlign(x, boxes, image)"),
    (16, 'y = GridSample<mode = "bicubic">(x, grid)'),
    (17, "u = ReduceMax<axes = [3]>(x)  y = DFT(u)"),
    (18, "y = GroupNormalization<num_groups = 2>(x, pair, pair)"),
]


def model_of(opset, body):
    used = {name: array for name, array in WEIGHTS.items() if f" {name}" in body}
    proto = parse(f"g (float[2,4,3,5] x) => (float y) {{ {body} }}", opset, **used)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    return proto


@pytest.mark.parametrize(("opset", "body"), CASES)
def test_nodes_keep_their_meaning(opset, body):
    proto = model_of(opset, body)
    model = load_model(proto)
    UpgradeOpset(21)(model)
    assert model.opset_imports[""] == 21
    sample = sample_for(model)
    assert_same(run_plain(proto, sample), run_plain(to_proto(model), sample), 1e-4)
    check_model(prepare(model))


def test_softmax_before_trailing_ones_stays_one_node():
    proto = parse("g (float[N,5,1,1] x) => (float[N,5,1,1] y) { y = Softmax(x) }", 7)
    assert ops(prepared(proto)) == ["Softmax"]


def test_bounds_take_the_type_of_the_data():
    model = prepare(parse("g (double[3] x) => (double[3] y) { y = Clip<min = 0.5>(x) }", 9))
    assert run_plain(to_proto(model), {"x": np.array([0.0, 1, 2])})["y"].tolist() == [0.5, 1, 2]


def test_newer_opsets_stay_and_unknown_ones_are_refused():
    assert prepare(model_of(21, "y = Relu(x)")).opset_imports[""] == 21
    for opset in (6, 999):
        with pytest.raises(ModelError, match=f"has opset {opset}"):
            prepare(model_of(opset, "y = Relu(x)"))
