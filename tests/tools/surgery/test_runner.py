"""The registry, the command, and what is and is not written."""

import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import jst
from jst.cli import app
from tests.graph.helpers import assert_same, normal, parse, run_plain
from tests.tools.surgery.helpers import PIPELINE, operated


def dense(batch="2"):
    text = f"""g (float[{batch},32] x) => (float[{batch},16] y) {{
        t = Gemm(x, w, b)  [odd] y = Erf(t) }}"""
    return parse(text, w=normal(32, 16), b=normal(16))


def surgery(*arguments):
    return CliRunner().invoke(app, ["surgery", *map(str, arguments)])


@pytest.fixture
def path(tmp_path):
    onnx.save(dense(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("name", jst.list_surgeries())
def test_every_surgery_runs_alone_and_leaves_its_argument_alone(name):
    model = dense()
    assert operated(name, model).graph.input == model.graph.input
    assert model == dense()


def test_the_pipeline_can_run_on_its_own_result():
    once = operated(PIPELINE, dense())
    assert len(operated(PIPELINE, once).graph.node) == len(once.graph.node)


def test_list_and_unknown_names(path):
    names = json.loads(surgery("--list", "--json").stdout)["surgeries"]
    assert len(names) == 21 and all(name in surgery("--list").stdout for name in names)
    refused = surgery("transplant", path)
    assert refused.exit_code == 1 and all(name in refused.stderr for name in names)
    assert surgery().exit_code == surgery(PIPELINE).exit_code == 2


@pytest.mark.parametrize(
    "option", [{"clip": True}, {"target": "tpu"}, {"qdq_types": ["int5"]}, {"tolerance": np.nan}]
)
def test_wrong_options_are_refused(option):
    with pytest.raises(jst.JstError, match=r"Choose from|Give a"):
        jst.make_dla_compatible(dense(), **option)


def test_the_command_reports_the_error_and_the_violations(path, tmp_path):
    np.savez(tmp_path / "data.npz", x=normal(3, 2, 32))
    report = json.loads(surgery(PIPELINE, path, "-d", tmp_path / "data.npz", "--json").stdout)
    assert report["error"] < 1e-5 and report["samples"] == 3
    assert [violation["node"] for violation in report["violations"]] == ["odd"]
    sample = {"x": normal(2, 32)}
    assert_same(run_plain(path, sample), run_plain(report["output"], sample))
    text = surgery("make_dla_compatible", "-m", path).stdout
    assert "Measured error" in text and "the DLA has no such layer" in text


def test_a_changed_result_writes_nothing(tmp_path):
    text = """g (float[8] x) => (float[8] y) {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    onnx.save(parse(text, 21, s=np.float32(1e-6), z=np.int16(0)), tmp_path / "model.onnx")
    refused = surgery("remove_qdq", tmp_path / "model.onnx", "--qdq-clip", "none")
    assert refused.exit_code == 1 and "changed the outputs" in refused.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["model.onnx"]
    assert surgery("remove_qdq", tmp_path / "model.onnx", "--qdq-clip", "inputs").exit_code == 0


def test_the_batch_is_1_unless_given(caplog):
    operated(PIPELINE, dense("N"), {"x": normal(1, 32)})
    assert "static shape [1, 32]" in caplog.text
    operated(PIPELINE, dense("N"), {"x": normal(5, 32)}, input_shapes={"x": (5, 32)})


def test_other_unknown_dimensions_come_from_the_data():
    model = parse("g (float[1,T] x) => (float[1,T] y) { y = Relu(x) }")
    with pytest.raises(jst.ModelError, match="--input-shape x=1,SIZE"):
        jst.make_dla_compatible(model)
    operated(PIPELINE, model, {"x": normal(1, 7)}, data={"x": normal(3, 7)})


@pytest.mark.parametrize(
    ("flags", "name"),
    [(["--use-external-data"], "out.onnx_data"), (["--external-data-name", "w.bin"], "w.bin")],
)
def test_large_tensors_share_one_external_file(path, tmp_path, flags, name):
    output = tmp_path / "new" / "out.onnx"
    assert surgery(PIPELINE, path, "-o", output, *flags).exit_code == 0
    stored = onnx.load(output, load_external_data=False).graph.initializer
    assert [list(each.dims) for each in stored if each.external_data] == [[16, 32, 1, 1]]
    assert {each.name for each in output.parent.iterdir()} == {"out.onnx", name}
    sample = {"x": normal(2, 32)}
    again = jst.run_graph_surgery("graph_cleanup", output)
    assert_same(run_plain(path, sample), run_plain(again, sample))


def test_no_input_is_overwritten(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="out.onnx_data")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    for output in (path, tmp_path / "out.onnx", tmp_path / "out.onnx_data"):
        with pytest.raises(jst.JstError, match="would overwrite"):
            jst.make_dla_compatible(path, output, use_external_data=True)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_a_model_over_2_gib(tmp_path):
    width, layers = 8192, 9
    body = " ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(layers))
    model = parse(f"g (float[1,{width}] t0) => (float[1,{width}] t{layers}) {{ {body} }}")
    with (tmp_path / "weights").open("wb") as file:
        for index in range(layers):
            tensor = model.graph.initializer.add(name=f"w{index}", dims=[width, width])
            tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": 4 * width**2}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            uniform = np.random.default_rng(index).random((width, width), np.float32)
            ((uniform - 0.5) / 26).tofile(file)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    result = jst.make_dla_compatible(tmp_path / "model.onnx", tmp_path / "out.onnx")
    assert [node.op_type for node in result.graph.node].count("Conv") == layers
    del result
    assert (tmp_path / "out.onnx_data").stat().st_size > 2**31
    sample = {"t0": normal(1, width)}
    wanted, got = (run_plain(tmp_path / name, sample) for name in ("model.onnx", "out.onnx"))
    assert_same(wanted, got, 1e-4)
