import numpy as np
import onnx
import pytest

from jst.errors import JstError, ModelError
from jst.graph import io
from jst.graph.io import check_model, input_specs, load_model, save_model
from jst.graph.runtime import Session
from tests.graph.helpers import normal, ops, parse, run_plain

W, X = normal(32, 32), normal(1, 32)


def layer():
    text = "g (float[N,32] x) => (float[N,32] y) { h = MatMul(x, w)  y = Add(h, b) }"
    return parse(text, w=W, b=np.ones(32, np.float32))


def assert_computes_layer(path):
    np.testing.assert_allclose(run_plain(path, {"x": X})["y"], X @ W + 1, atol=1e-5)


def test_external_data_out_and_back_in(tmp_path):
    split, whole = tmp_path / "a b" / "é.onnx", tmp_path / "whole.onnx"
    save_model(load_model(layer()), split, external_data=True)
    assert (split.parent / "é.onnx_data").stat().st_size == W.nbytes
    assert_computes_layer(split)
    save_model(load_model(split), whole)
    (split.parent / "é.onnx_data").unlink()
    assert_computes_layer(whole)


def test_large_models_go_through_files(tmp_path, monkeypatch):
    monkeypatch.setattr(io, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(io, "ONE_FILE_BYTES", 0)
    save_model(load_model(layer()), tmp_path / "m.onnx", external_data_name="weights.bin")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "weights.bin"]
    model = load_model(tmp_path / "m.onnx")
    check_model(model)
    np.testing.assert_allclose(Session(model).run({"x": X})["y"], X @ W + 1, atol=1e-5)


def test_saving_spares_the_data_that_it_reads(tmp_path):
    save_model(load_model(layer()), tmp_path / "m.onnx", external_data=True)
    model = load_model(tmp_path / "m.onnx")
    with pytest.raises(JstError, match="would overwrite"):
        save_model(model, tmp_path / "n.onnx", external_data=True, external_data_name="m.onnx_data")
    assert_computes_layer(tmp_path / "m.onnx")


@pytest.mark.parametrize("content", [b"", b"not a model", layer().SerializeToString()[:-99]])
def test_not_a_model(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="is not an ONNX model"):
        load_model(tmp_path / "m.onnx")


def test_a_file_cut_off_after_its_graph():
    proto = layer()
    proto.ClearField("opset_import")
    with pytest.raises(ModelError, match="names no opset"):
        load_model(proto)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(ModelError, match="Cannot read"):
        load_model(tmp_path / "none.onnx")
    with pytest.raises(ModelError, match="is not a file"):
        load_model(tmp_path)


def test_unsorted_nodes_and_negative_dimensions_are_accepted():
    model = load_model(parse("g (float[-1,2] x) => (float[-1,2] y) { y = Neg(h)  h = Relu(x) }"))
    assert ops(model) == ["Relu", "Neg"] and input_specs(model)[0].shape == (None, 2)


def test_checker_rejects_a_wrong_shape():
    with pytest.raises(ModelError, match="not valid ONNX"):
        check_model(load_model(parse("g (float[2] x) => (float[3] y) { y = Relu(x) }")))


def test_session_gives_any_tensor():
    results = Session(layer(), outputs=["h", "x", "b"]).run({"x": X})
    np.testing.assert_allclose(results["h"], X @ W, atol=1e-5)
    assert (results["x"] == X).all() and (results["b"] == 1).all()


def test_session_loads_the_newest_versions():
    proto = layer()
    proto.ir_version, proto.opset_import[0].version = (
        onnx.IR_VERSION,
        onnx.defs.onnx_opset_version(),
    )
    np.testing.assert_allclose(Session(proto).run({"x": X})["y"], X @ W + 1, atol=1e-5)


def test_session_errors_are_ours():
    with pytest.raises(JstError, match="no 'abacus' provider"):
        Session(layer(), providers=["abacus"])
    with pytest.raises(ModelError, match="cannot run"):
        Session(layer()).run({"x": normal(1, 3)})
    with pytest.raises(ModelError, match="cannot load"):
        Session(parse("g (float[2] x) => (float[2] y) { y = local.Mystery(x) }"))
