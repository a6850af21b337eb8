import itertools

import numpy as np
import onnx
import pytest
from onnx import helper

from jst.errors import ModelError
from jst.graph.io import load_model, to_proto
from jst.graph.passes.base import why_left
from jst.graph.passes.recurrent import UnrollRecurrent
from jst.graph.prepare import prepare
from tests.graph.helpers import assert_same, normal, ops, prepared, run_plain, sample_for
from tests.versions import wrong_in_old_runtimes

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DIRECTIONS = ["forward", "reverse", "bidirectional"]
BATCH, WIDTH, HIDDEN = 3, 2, 5


def recurrent(op, given="", *, steps=4, lengths=None, fed=(), opset=14, outputs=None, **attributes):
    """One node; `given` has the letters of its optional inputs, `fed` those that vary."""
    count = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, swap = GATES[op] * HIDDEN, attributes.get("layout")
    arrays = {
        "X": normal(steps, BATCH, WIDTH),
        "W": normal(count, rows, WIDTH),
        "R": normal(count, rows, HIDDEN) / 2,
        "B": normal(count, 2 * rows),
        "L": np.array(lengths or [steps] * BATCH, np.int32),
        "H": normal(count, BATCH, HIDDEN),
        "C": normal(count, BATCH, HIDDEN, seed=1),
        "P": normal(count, 3 * HIDDEN),
    }
    if swap:
        arrays |= {name: arrays[name].swapaxes(0, 1) for name in "XHC"}
    names = [n if n in "XWR" + given else "" for n in ("XWRBLHCP" if op == "LSTM" else "XWRBLH")]
    outputs = outputs or ["Y", "Yh", "Yc"][: 3 if op == "LSTM" else 2]
    tensors = [onnx.numpy_helper.from_array(arrays[name], name) for name in names if name]
    inputs = [t for t in tensors if t.name in ("X", *fed)]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, "cell", hidden_size=HIDDEN, **attributes)],
        "g",
        [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in inputs],
        [helper.make_tensor_value_info(name, 1, None) for name in outputs if name],
        [t for t in tensors if t not in inputs],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])


def assert_unrolls(proto, sample=None):
    assert not set(ops(prepared(proto, sample, tolerance=1e-4))) & set(GATES)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("given", ["", "B", "H", "CP", "BLHCP"])
def test_optional_inputs(op, direction, given):
    assert_unrolls(recurrent(op, given, direction=direction))


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("given", ["BL", "BLHCP"])
@pytest.mark.parametrize(
    "lengths",
    [
        [4, 1, 3],
        [2, 2, 2],
        pytest.param(
            [0, 4, 2], marks=wrong_in_old_runtimes("leaves the state of an empty sequence unset")
        ),
    ],
)
def test_sequence_lengths(op, given, lengths):
    assert_unrolls(recurrent(op, given, lengths=lengths, direction="bidirectional"))


@pytest.mark.parametrize("op", GATES)
def test_everything_fed_at_run_time(op):
    proto = recurrent(op, "BLHCP", fed="WRBLHCP", direction="bidirectional")
    assert_unrolls(proto, sample_for(load_model(proto)) | {"L": np.array([4, 1, 2], np.int32)})


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *((op, {"clip": 0.4}) for op in GATES),
        *((op, {"steps": 1, "opset": 7}) for op in GATES),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"outputs": ["", "", "Yc"]}),
        ("LSTM", {"activations": ["HardSigmoid", "Softsign", "Relu"]}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.5, "direction": "reverse"}),
        ("GRU", {"activations": ["Sigmoid", "Elu"], "activation_alpha": [0.5]}),
        ("RNN", {"activations": ["Relu", "Tanh"], "direction": "bidirectional"}),
        ("RNN", {"activations": ["ThresholdedRelu"], "activation_alpha": [0.3]}),
        (
            "LSTM",
            {
                "activations": ["ScaledTanh", "LeakyRelu", "Affine"],
                "activation_alpha": [0.9, 0.1, 0.5],
                "activation_beta": [0.7, 0.2],
            },
        ),
    ],
)
@pytest.mark.parametrize("given", ["B", "BHCP"])
def test_attributes(op, attributes, given):
    assert_unrolls(recurrent(op, given, **attributes))


@pytest.mark.parametrize(("op", "direction"), list(itertools.product(GATES, DIRECTIONS)))
def test_batch_first_layout_is_the_transposed_node(op, direction):
    x = normal(4, BATCH, WIDTH)
    expected = run_plain(recurrent(op, "BHC", direction=direction), {"X": x})
    expected = {name: np.moveaxis(value, -2, 0) for name, value in expected.items()}
    model = prepare(recurrent(op, "BHC", direction=direction, layout=1))
    assert_same(expected, run_plain(to_proto(model), {"X": x.swapaxes(0, 1)}), 1e-4)


def test_the_pass_runs_alone():
    proto = recurrent("LSTM", "BHC", direction="bidirectional")
    model = load_model(proto)
    assert UnrollRecurrent()(model).modified and "LSTM" not in ops(model)
    sample = sample_for(model)
    assert_same(run_plain(proto, sample), run_plain(to_proto(model), sample), 1e-4)


def test_unknown_activation_is_left_with_a_reason():
    (node,) = prepare(recurrent("GRU", activations=["Sigmoid", "Swish"])).graph
    assert why_left(node) == "its activation 'Swish' is unknown"


def test_too_many_steps():
    with pytest.raises(ModelError, match=r"LSTM node 'cell' would take 5,000 steps"):
        prepare(recurrent("LSTM", steps=5000))
