"""Scales by column, ordinals and words, in the int64 file and in plain ONNX Runtime."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import jst
import jst_ops
from jst.encoding import NAN_ORDINAL, Encoding
from jst.int64.evaluate import encode_input
from jst.int64.file import load_graph, save_graph
from jst.int64.graph import Graph
from tests.int64.helpers import checked_input, output
from tests.refusals import out_of_range


def echo(path, shape, dtype, taken, given, bounds=(-1000, 1000), **hints):
    """Save a model that returns its input's integers."""
    port, x = checked_input("x", shape, bounds, dtype=dtype)
    port = replace(port, encoding=taken, spec=replace(port.spec, **hints))
    save_graph(Graph((port,), (replace(output("y", x), encoding=given),)), path)
    return path


def plain_run(path, x):
    session = onnxruntime.InferenceSession(path, jst_ops.session_options())
    metadata = session.get_modelmeta().custom_metadata_map
    return session.run(None, {"x": x})[0], json.loads(metadata["jst.model"])["outputs"][0]


def version(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}["jst.version"]


def test_each_channel_has_its_own_scale(tmp_path):
    encoding = Encoding.of([2**30, 1, 2**-24], -2)
    path = echo(tmp_path / "m.onnx", (1, 3, 2), np.float32, encoding, encoding)
    wanted = np.array([[[3, -7], [2, 0], [100, -1]]])
    x = np.float32(wanted / [[2**30], [1], [2**-24]])
    integers, record = plain_run(path, x)
    assert (integers == wanted).all()
    assert (integers / record["scale"] == x).all()
    assert (jst.run_model(path, {"x": x}).reals["y"][0] == x).all()
    assert encoding.decode(wanted.ravel().tolist(), x.shape) == x.ravel().tolist()
    assert version(path) == "2"


def test_a_column_out_of_range_is_named_with_its_own_limits(tmp_path):
    encoding = Encoding.of([1, 2**10])
    path = echo(tmp_path / "m.onnx", (1, 2), np.float32, encoding, encoding, (-512, 512))
    with out_of_range(r"holds 2 at \[0, 1\], .* \[-0.5, 0.5\]"):
        jst.run_model(path, {"x": np.float32([[2, 2]])})


@pytest.mark.parametrize("bits", [32, 64])
def test_ordinals_keep_every_float_and_its_order(tmp_path, bits):
    dtype, top = np.dtype(f"float{bits}"), NAN_ORDINAL[bits]
    info, encoding = np.finfo(dtype), Encoding(ordinal=bits)
    sizes = np.array([info.smallest_subnormal, 1e-35, 1, 1 + info.eps, info.max], dtype)
    x = np.array([*-sizes[::-1], 0, *sizes, -np.nan], dtype)
    path = echo(tmp_path / "m.onnx", x.shape, dtype, encoding, Encoding(), (1 - top, top))
    integers, _ = plain_run(path, x)
    assert (np.diff(integers.astype(object)) > 0).all()
    assert encoding.decode(integers.tolist(), x.shape) == [*x[:-1].tolist(), None]
    assert encode_input(np.array(-0.0, dtype), encoding) == 0


def test_words_are_numbered_and_all_others_share_the_next_number(tmp_path):
    taken, given = Encoding(words=("own", "", "loué")), Encoding(words=("a", "b", "c", "d"))
    path = echo(tmp_path / "m.onnx", (4,), object, taken, given, (0, 3))
    x = np.array(["loué", "boat", "", "own"], object)
    assert plain_run(path, x)[0].tolist() == encode_input(x, taken).tolist() == [2, 3, 1, 0]
    result = jst.run_model(path, {"x": x}, tmp_path / "y.npz")
    assert result.reals["y"].tolist() == np.load(tmp_path / "y.npz")["y"].tolist() == [list("cdba")]


def test_the_names_of_columns_are_kept(tmp_path):
    ports = ((1, 2), np.float32, Encoding(4), Encoding(4))
    path = echo(tmp_path / "m.onnx", *ports, columns=("age", "income"))
    assert load_graph(path).inputs[0].spec.columns == ("age", "income")


@pytest.mark.parametrize(
    "record",
    [
        *({"scale": scale} for scale in (0, -1, True, "1", [], [1], [1, 0], [[1, 2]], [1, [2]])),
        {"scale": 1, "ordinal": 16},
        {"scale": 1, "words": "ab"},
        {"scale": 1, "words": [1]},
    ],
)
def test_a_malformed_encoding_is_refused(record):
    with pytest.raises(ValueError, match="its "):
        Encoding.from_json(record, (1, 2))
