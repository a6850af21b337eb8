"""Missing values, categories and words."""

import numpy as np
import onnx
import pytest

from jst.int64.evaluate import evaluate
from tests.quantize.lowering.helpers import agrees_on_all, build, floats
from tests.quantize.lowering.test_classical import node
from tests.refusals import out_of_range

KINDS = {
    "strings": np.array(["own", "rent", "", "boat"], object),
    "int64s": np.array([742, -3, 2**60 + 1, 2**60]),
    "floats": floats(0.1, np.nan, -2e9, np.nextafter(np.float32(0.1), 1)),
}


def model_of(op, x, version=3, **attributes):
    """One node, whose output has the type that ONNX infers."""
    made = onnx.helper.make_node(op, ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    model = build("y = Identity(x)", {"x": x})
    model.graph.node[0].CopyFrom(made)
    model.opset_import[1].version = version
    model.graph.output[0].ClearField("type")
    return onnx.shape_inference.infer_shapes(model)


def agrees_rolled(model, x):
    return agrees_on_all(model, [{"x": x}], [{"x": np.roll(x, shift)} for shift in (1, 2)])


@pytest.mark.parametrize("values", KINDS)
@pytest.mark.parametrize("keys", KINDS)
def test_label_encoder(keys, values):
    x, results = KINDS[keys], {**KINDS, "floats": floats(0.5, -1, 3), "int64s": np.array([7, 0, 7])}
    lists = {f"keys_{keys}": x[:3].tolist(), f"values_{values}": results[values][:3].tolist()}
    agrees_rolled(model_of("LabelEncoder", x, 4, **lists), x)


@pytest.mark.parametrize("keys", [np.float64([0.1, 0.3, 0.1, 7]), KINDS["strings"]])
@pytest.mark.parametrize("values", [np.float64([1, 2.5, 3, -4]), KINDS["strings"]])
def test_label_encoder_of_tensors(keys, values):
    arrays = {"keys_tensor": keys[:3], "values_tensor": values[:3], "default_tensor": values[3:]}
    tensors = {name: onnx.numpy_helper.from_array(array) for name, array in arrays.items()}
    agrees_rolled(model_of("LabelEncoder", keys, 4, **tensors), keys)


@pytest.mark.parametrize("x", [KINDS["strings"], np.array([1, 9, 0, -1])], ids=["words", "numbers"])
def test_the_first_label_encoder_and_category_mapper(x):
    default = {"default_int64": -5} if x.dtype == object else {"default_string": "other"}
    words = ["rent", "own"]
    agrees_rolled(model_of("LabelEncoder", x, 1, classes_strings=words, **default), x)
    mapper = model_of("CategoryMapper", x, cats_strings=words, cats_int64s=[9, 0], **default)
    agrees_rolled(mapper, x)


@pytest.mark.parametrize(
    "x", [KINDS["strings"], np.array([2, 0, -1, 10**12]), floats(2.99999, -0.5, -1, 3)]
)
def test_one_hot_encoder(x):
    known = {"cats_strings": x[:3].tolist()} if x.dtype == object else {"cats_int64s": [0, 2, -1]}
    agrees_rolled(model_of("OneHotEncoder", x, **known), x)
    graph = agrees_rolled(model_of("OneHotEncoder", x[:3], zeros=0, **known), x[:3])
    cause = "does not know 'boat' in input 'x'" if x.dtype == object else "unknown categories"
    with out_of_range(cause):
        evaluate(graph, {"x": x[1:]})


@pytest.mark.parametrize("marker", [np.nan, -1.0])
def test_imputer_in_arithmetic_and_before_a_comparison(marker):
    x = floats(marker, 0.25, 3, 0.5, marker, marker, -1.0000001, 7, 0).reshape(3, 3)
    body = node("y", "Imputer", imputed_value_floats=[0.5, -2.0, 9.0], replaced_value_float=1.5)
    model = build(body + " z = GreaterOrEqual(y, t)", {"x": x}, outputs="y z", t=0.5)
    model.graph.node[0].attribute[1].f = marker
    agrees_rolled(model, x)


def test_imputer_of_integers():
    x = np.array([[-1, 4], [0, -1]])
    agrees_rolled(model_of("Imputer", x, imputed_value_int64s=[6], replaced_value_int64=-1), x)


def test_words_are_joined_replaced_and_compared():
    sample = {"a": KINDS["strings"], "b": KINDS["strings"][::-1].copy()}
    body = "c = Concat<axis=0>(a, b) e = Equal(c, empty) w = Where(e, fill, c) "
    body += node("y", "OneHotEncoder", "w", cats_strings=["none", "own"])
    words = {"empty": np.array("", object), "fill": np.array("none", object)}
    agrees_on_all(build(body, sample, **words), [sample], [sample])


def test_an_encoders_nan_may_be_compared_but_not_computed_with():
    x = KINDS["strings"]
    body = node(
        "v", "LabelEncoder", keys_strings=["own", "rent", ""], values_floats=[0.1, 0.2, 0.3]
    )

    def model(rest):
        made = build(f"{body} {rest}", {"x": x}, t=0.2)
        made.graph.node[0].attribute.append(onnx.helper.make_attribute("default_float", np.nan))
        return made

    agrees_rolled(model("y = LessOrEqual(v, t)"), x)
    graph = agrees_rolled(model("y = Add(v, t)"), x[[0, 1, 2, 0]])
    with out_of_range("NaN in v"):
        evaluate(graph, {"x": x})


@pytest.mark.parametrize(
    ("op", "version", "lists"),
    [
        ("CategoryMapper", 3, {"cats_strings": ["own", "", "own"], "cats_int64s": [1, 2, 3]}),
        ("CategoryMapper", 3, {"cats_int64s": [-3, 742, -3], "cats_strings": ["a", "b", "c"]}),
        ("LabelEncoder", 1, {"classes_strings": ["own", "", "own"]}),
        ("LabelEncoder", 2, {"keys_strings": ["own", "", "own"], "values_int64s": [1, 2, 3]}),
        ("LabelEncoder", 2, {"keys_floats": [np.nan, 0.1, 0.1], "values_int64s": [1, 2, 3]}),
        ("LabelEncoder", 4, {"keys_floats": [np.nan, 0.1, np.nan], "values_int64s": [1, 2, 3]}),
        ("OneHotEncoder", 3, {"cats_strings": ["own", "", "own"]}),
        ("OneHotEncoder", 3, {"cats_int64s": [-3, 742, -3]}),
    ],
)
def test_of_equal_keys_the_one_counts_that_the_runtime_keeps(op, version, lists):
    x = KINDS[next(iter(lists)).split("_")[1]]
    defaults = {} if op == "OneHotEncoder" else {"default_int64": -1, "default_string": "?"}
    agrees_rolled(model_of(op, x, version, **lists, **defaults), x)
