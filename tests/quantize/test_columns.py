"""Unlike columns, outliers and small scores: right on unseen samples, and in the circuit."""

import re

import numpy as np
import pytest

from jst import OutOfRangeError
from jst.int64.file import load_graph, save_graph
from tests.quantize.helpers import assert_right, normal, parse, quantized, run, small_cnn
from tests.refusals import out_of_range

SIZES = np.array([1e9, 2e5, 40, 1, 0.01, 1e-6])


def table(count, seed=0, sizes=SIZES, means=0.0):
    return np.float32(np.random.default_rng(seed).uniform(0.2, 1, (count, 1, 6)) * sizes + means)


def on_table(body, outputs="y", **weights):
    return parse(f"(float[1,6] x) => ({outputs}) {{ {body} }}", **weights)


def network(first, **weights):
    body = f"{first} h = MatMul(z, a) r = Relu(h) y = MatMul(r, b)"
    return on_table(body, **{"a": normal(6, 16, seed=1), "b": normal(16, 3, seed=2)} | weights)


def pipelines():
    mean, spread, w = 0.6 * SIZES, SIZES / 4, normal(6, 2, seed=3)
    return {
        "standardized": network("c = Sub(x, m) z = Div(c, s)", m=mean, s=spread),
        "logistic": on_table(
            "z = Gemm(x, w, b) y = Softmax(z) label = ArgMax<axis = 1>(y)",
            "y, label",
            w=w / spread[:, None],
            b=-2.4 * w.sum(0),
        ),
        "naive Bayes": on_table(
            """last = Constant<value_ints = [-1]>()
            d = Sub(x, m) q = Mul(d, d) v = Div(q, s) z = ReduceSum<keepdims = 0>(v, last)
            t = ReduceLogSumExp(z, last) p = Sub(z, t) y = Exp(p)""",
            m=np.outer([0.4, 0.7], SIZES),
            s=-2 * spread**2,
        ),
        "logarithms": network("l = Log(x) z = Sub(l, m)", m=np.log(mean)),
        "roots as outputs": on_table("y = Sqrt(x)"),
        "passed through": on_table("r = Relu(x) y = Transpose(r) z = Transpose(y)", "z"),
        "clipped": on_table("y = Min(x, m)", m=mean),
        "ratios": on_table(
            "a, b = Split<axis = 1, num_outputs = 2>(x) q = Div(b, a) y = Concat<axis = 1>(q, a)"
        ),
        "unlike targets": network("z = Div(x, s)", s=SIZES, b=normal(16, 3) * [1e9, 1, 1e-6]),
        "targets put back": on_table(
            "z = Div(x, s) t = Tanh(z) u = Mul(t, back) y = Add(u, back)", s=SIZES, back=SIZES[::-1]
        ),
    }


@pytest.mark.parametrize("name", pipelines())
def test_columns_from_a_millionth_to_a_billion_with_24_samples(name, caplog):
    model = pipelines()[name]
    assert_right(model, quantized(model, table(24)).graph, table(200, seed=1))
    assert not caplog.text


def test_unlike_inputs_are_joined():
    model = parse(
        """(float[1,6] x) => (y) {
            a, b, c = Split<axis = 1, num_outputs = 3>(x) p = Mul(a, large) q = Mul(c, small)
            j = Concat<axis = 1>(p, b, q) y = MatMul(j, w) }""",
        large=1e9,
        small=1e-6,
        w=normal(6, 2) / np.repeat([1e9, 1, 1e-6], 2)[:, None],
    )
    graph = quantized(model, table(24, sizes=1)).graph
    assert_right(model, graph, table(100, seed=1, sizes=1))


def test_a_column_with_a_large_mean_and_a_small_spread():
    means, sizes = np.array([1.7e9, 2020, 45.1, 0, -1e6, 0]), np.array([9e4, 5, 1e-3, 1, 8, 1e-3])
    model = network("c = Sub(x, m) z = Div(c, s)", m=means + 0.6 * sizes, s=sizes / 4)
    result = quantized(model, table(24, 0, sizes, means))
    assert_right(model, result.graph, table(200, 1, sizes, means))
    assert result.graph.notes["bits"] <= 16


def test_integer_columns_of_unlike_sizes():
    sizes = np.array([1e9, 1e5, 80, 9, 2.5, 2.5])
    model = parse(
        "(int64[1,6] x) => (y) { f = Cast<to = 1>(x) z = Div(f, s) h = MatMul(z, w) y = Tanh(h) }",
        s=sizes,
        w=normal(6, 2),
    )
    graph = quantized(model, np.int64(table(24, 0, sizes))).graph
    assert_right(model, graph, np.int64(table(100, 1, sizes)))


def test_a_flag_that_calibration_never_saw_set_still_counts():
    model, xs, new = network("z = Div(x, s)", s=SIZES), table(24), table(50, seed=1)
    xs[..., 3], new[..., 3] = 0, np.arange(50)[:, None] % 2
    assert_right(model, quantized(model, xs).graph, new)


def test_one_input_range_for_unlike_columns():
    sizes = np.array([1e5, 1e4, 40, 1, 0.1, 0.01])
    model = network("z = Div(x, s)", s=sizes)
    graph = quantized(model, table(24, 0, sizes), input_range=(0, 2e5)).graph
    assert_right(model, graph, table(100, 1, sizes))
    with pytest.raises(OutOfRangeError):
        run(graph, -table(1, 0, sizes)[0])


def test_an_inner_column_out_of_range_is_given_in_real_values(tmp_path):
    model = on_table("q = Mul(x, x) r = Mul(q, x) y = Mul(r, r)")
    xs = table(24, sizes=SIZES**0.5)
    save_graph(quantized(model, xs).graph, tmp_path / "m.onnx")
    graph = load_graph(tmp_path / "m.onnx")
    scales = np.ravel(graph.inputs[0].scale)
    for column in (0, 3, 5):
        x, peak = xs[0].copy(), xs[:, 0, column].max()
        x[0, column] = 0.99 * (4 * xs * scales).max() / scales[column]
        with out_of_range(rf"at \[0, {column}\]") as caught:
            run(graph, x)
        said = re.search(r"'([qr])' holds (\S+) .* (\S+)\]\.", caught.value.details)
        power, value, high = 2 if said[1] == "q" else 3, float(said[2]), float(said[3])
        assert value == pytest.approx(x[0, column] ** power, rel=0.01, abs=0)
        assert peak**power < high < value


def test_an_equalized_channel_out_of_range_is_given_in_real_values():
    model = parse(
        "(float[1,2,1,1] x) => (y) { c = Conv(x, w) r = Relu(c) y = Conv(r, v) }",
        w=np.reshape([1.0, 1, 1, -1], (2, 2, 1, 1)),
        v=np.reshape([1.0, 3.0], (1, 2, 1, 1)),
    )
    xs = normal(24, 1, 1, 1, 1) + normal(24, 1, 2, 1, 1, seed=1) / 10
    graph = quantized(model, np.float32(xs)).graph
    assert np.ravel(graph.notes["column_factors"]["c"])[1] > 1
    with out_of_range(r"at \[0, 1, 0, 0\]") as caught:
        run(graph, np.reshape([7, -7], (1, 2, 1, 1)))
    assert float(caught.value.details.split()[3]) == pytest.approx(14, rel=0.01)


def test_channels_of_unlike_sizes_in_a_large_tensor():
    sizes = np.array([1e5, 1, 1e-4]).reshape(3, 1, 1)
    model = parse(
        """(float[1,3,40,40] x) => (y) {
            p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(x) c = Conv(p, w) r = Relu(c)
            g = GlobalAveragePool(r) y = Flatten(g) }""",
        w=normal(2, 3, 1, 1) ** 2 / sizes * np.reshape([1e-3, 1e6], (2, 1, 1, 1)),
    )
    xs = np.float32(normal(24, 1, 3, 40, 40) * sizes)
    assert_right(model, quantized(model, xs[:12]).graph, xs[12:])


def test_outlier_channels_of_a_sequence_cost_no_bits():
    def bits(gains):
        model = parse(
            "(float[1,40,8] x) => (y) { h = MatMul(x, a) g = Gelu(h) y = MatMul(g, b) }",
            a=normal(8, 128, seed=1) / 3 * gains,
            b=normal(128, 4, seed=2) / gains[:, None],
        )
        graph = quantized(model, normal(8, 1, 40, 8)).graph
        assert_right(model, graph, normal(8, 1, 40, 8, seed=1), circuit=False)
        return graph.notes["bits"]

    assert bits(np.where(np.arange(128) < 2, 3000.0, 1.0)) <= bits(np.ones(128)) + 3


def test_like_columns_keep_one_scale():
    graph = quantized(small_cnn(), normal(16, 1, 2, 6, 6)).graph
    assert all(port.encoding.is_plain for port in (*graph.inputs, *graph.outputs))


@pytest.mark.parametrize("bias", [0, 0.5])
def test_a_layer_of_vanishing_weights(bias):
    model = network(
        "d = Gemm(x, dead, c) e = Relu(d) f = MatMul(e, dead) z = Add(x, f)",
        dead=normal(6, 6) * 1e-20,
        c=np.full(6, bias),
    )
    assert_right(model, quantized(model, normal(24, 1, 6)).graph, normal(100, 1, 6, seed=1))


def test_vectors_of_very_unlike_lengths_are_normalized():
    model = on_table("y = LpNormalization(x)")
    xs = np.float32(normal(124, 1, 6) * np.resize(np.geomspace(1e-4, 2, 12), 124)[:, None, None])
    assert_right(model, quantized(model, xs[:24]).graph, xs[24:])


@pytest.mark.parametrize("squash", ["Softmax", "Sigmoid"])
def test_small_probabilities_keep_their_order(squash):
    model = on_table(
        f"""k = Constant<value_ints = [5]>() z = Gemm(x, w, b) p = {squash}(z)
        y, best = TopK(p, k)""",
        "y, best",
        w=normal(6, 20) * 2,
        b=np.full(20, -6),
    )
    assert_right(model, quantized(model, normal(24, 1, 6)).graph, normal(200, 1, 6, seed=1))


@pytest.mark.parametrize("squash", ["Softmax", "Sigmoid"])
def test_scores_that_saturate_on_every_calibration_sample(squash):
    model = on_table(
        f"z = MatMul(x, w) probabilities = {squash}(z)",
        "probabilities",
        w=np.c_[-normal(6), normal(6)] * 20,
    )
    xs = normal(400, 1, 6, seed=1)
    lowest = np.argsort(xs[:, 0] @ normal(6))[:24]
    assert_right(model, quantized(model, xs[lowest]).graph, xs)


def test_the_nearest_neighbours_are_the_float_models():
    model = on_table(
        """k = Constant<value_ints = [3]>() last = Constant<value_ints = [-1]>()
        d = Sub(x, rows) s = ReduceL2<keepdims = 0>(d, last) near, i = TopK<largest = 0>(s, k)
        t = Gather(targets, i) w = Reciprocal(near) p = Mul(t, w)
        a = ReduceSum(p) b = ReduceSum(w) y = Div(a, b)""",
        rows=normal(60, 6, seed=5),
        targets=normal(60, seed=6),
    )
    assert_right(model, quantized(model, normal(24, 1, 6)).graph, normal(300, 1, 6, seed=1))
