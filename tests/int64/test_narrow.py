"""Weights at their real width: in the file, in memory and in circuits."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import jst
from jst.backends.transparent.poseidon2 import GOLDILOCKS
from jst.circuit import store
from jst.circuit.check import check
from jst.circuit.program import AssertTable, Constant
from jst.circuit.solve import solve
from jst.errors import FormatError
from jst.int64 import container, file, ops
from jst.int64.evaluate import evaluate
from jst.int64.file import load_graph, save_graph, to_proto
from jst.int64.graph import Graph, Tensor, apply, constant
from jst.int64.interval import Interval
from tests.backends.transparent.helpers import sides
from tests.circuit.helpers import compile_graph, privates_of
from tests.int64.helpers import checked_input, output
from tests.int64.runtime import Int64Session

SAMPLE = {"x": np.array([0, 255, 7])}


def weights(bits, seed):
    values = np.random.default_rng(seed).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (256, 256))
    values[0, 0] = -(2 ** (bits - 1))
    return values


def model(bits):
    port, x = checked_input("x", (3,), (0, 255), dtype=np.int64)
    rows = apply(ops.Lookup(), x, constant(weights(24, 0)))
    y = apply(ops.MatMul(), rows, constant(weights(bits, 1)), constant(5))
    return Graph((port,), (output("y", y),))


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "MANY_WEIGHTS", 1)
    return tmp_path / "model.int64.onnx"


def test_a_small_model_is_stored_as_int64():
    proto = to_proto(model(8))
    assert {tensor.data_type for tensor in proto.graph.initializer} == {onnx.TensorProto.INT64}


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("bits", [8, 16, 32])
def test_a_large_model_is_stored_narrow_and_runs_alike(bits, external, path, monkeypatch):
    if external:
        monkeypatch.setattr(container, "PROTOBUF_BYTES", 50_000)
    save_graph(model(bits), path)
    size = sum(file.stat().st_size for file in path.parent.iterdir())
    assert size < 256 * 256 * (4 + bits // 8) + 5000
    expected = weights(24, 0)[SAMPLE["x"]].astype(object) @ weights(bits, 1).astype(object) + 5
    assert evaluate(load_graph(path), SAMPLE)["y"].tolist() == expected.tolist()
    assert Int64Session(path).run(SAMPLE)["y"].tolist() == expected.tolist()


@pytest.mark.parametrize("bits", [8, 32])
def test_circuits_are_the_same_and_keep_the_weights_narrow(bits, path):
    save_graph(model(bits), path)
    graph = load_graph(path)
    for given in ({}, {"field": GOLDILOCKS}):
        circuit, wide = (compile_graph(each, **given) for each in (graph, model(bits)))
        assert store.to_bytes(circuit.program) == store.to_bytes(wide.program)
    program = store.from_bytes(store.to_bytes(circuit.program), GOLDILOCKS)
    held = [x.values for x in program.instructions if isinstance(x, Constant)]
    held += [x.table for x in program.instructions if isinstance(x, AssertTable)]
    assert {x.itemsize for x in held if x.size >= 256 * 256} <= {1, 2, 4}
    privates = privates_of(circuit, graph, SAMPLE)
    check(program, solve(program, privates))
    with sides(circuit.program) as both:
        assert both.accepts(privates)


def test_a_model_with_a_data_file_is_compiled_and_proved(path, monkeypatch):
    monkeypatch.setattr(container, "PROTOBUF_BYTES", 50_000)
    monkeypatch.chdir(path.parent)
    save_graph(model(8), path)
    jst.compile_model(path, "c", backend="transparent")
    path.with_name(f"{path.name}.data").unlink()
    assert evaluate(load_graph("c/model.int64.onnx"), SAMPLE)["y"].shape == (3, 256)
    jst.prove("c", SAMPLE, "p.json")
    assert (
        jst.verify("c", "p.json").outputs["y"] == evaluate(model(8), SAMPLE)["y"].ravel().tolist()
    )


@pytest.mark.slow
def test_a_model_past_2_gib_opens_and_runs(path):
    rows = 2**16
    port, x = checked_input("x", (2,), (0, rows - 1), dtype=np.int64)
    tables = (np.arange(rows * 1400).reshape(rows, -1) * step for step in (101, 103, 107))
    lookups = (apply(ops.Lookup(), x, constant(table)) for table in tables)
    save_graph(Graph((port,), tuple(map(output, "abc", lookups))), path)
    data = path.with_name(f"{path.name}.data")
    assert data.stat().st_size > 2**31
    sample, last = {"x": np.array([0, rows - 1])}, (rows * 1400 - 1) * 107
    assert evaluate(load_graph(path), sample)["c"][1, -1] == last
    assert Int64Session(path).run(sample)["c"][1, -1] == last
    data.unlink()


def test_other_readers_get_int64():
    values = np.full((256, 256), 127, np.int8)
    narrow = Tensor(values.shape, Interval.of(values), value=values)
    graph = Graph((), (output("y", apply(ops.Add(), narrow, narrow)),))
    assert (evaluate(graph, {})["y"] == 254).all()


def test_a_narrow_array_in_any_other_place_is_refused(path):
    contents = file.write(model(8))
    for name, array in contents.arrays.items():
        if array.dtype == np.int64:
            arrays = contents.arrays | {name: array.astype(np.int32)}
            container.save(replace(contents, arrays=arrays), path)
            with pytest.raises(FormatError, match="narrow"):
                load_graph(path)


def test_a_cast_to_another_type_is_refused(path):
    proto = to_proto(model(8))
    proto.graph.node[0].attribute[0].i = onnx.TensorProto.UINT64
    onnx.save(proto, path)
    with pytest.raises(FormatError, match="not cast to int64"):
        load_graph(path)
