"""The names in the calibration table guide every later command, down to the verifier."""

import json

import onnx
import pytest
from PIL import Image
from typer.testing import CliRunner

from jst.cli import app
from tests.data.helpers import write
from tests.graph.helpers import parse


@pytest.fixture
def jst(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = CliRunner().invoke(app, line.split())
        assert result.exit_code == status, result.output
        return result

    return run


def echo(kind):
    onnx.save(parse(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"), "m.onnx")


def test_columns_in_another_order_run_prove_and_verify(jst, tmp_path):
    echo("int64[1,3]")
    write(tmp_path / "train.csv", "lag3,lag2,lag1\n1,2,3653401234\n4,5,6\n")
    write(tmp_path / "new.csv", "row,lag1,lag3,lag2\n9,3653401234,1,2\n")
    write(tmp_path / "other.json", json.dumps([{"lag2": 2, "lag1": 3653401234, "lag3": 1}]))
    write(tmp_path / "swapped.csv", "lag2,lag3,lag1\n1,2,3653401234\n")
    jst("quantize m.onnx -d train.csv")
    assert "y: 1 2 3653401234" in jst("run m.int64.onnx -i new.csv").stdout
    jst("compile m.int64.onnx -c circuit --input-visibility public")
    jst("prove -c circuit -i new.csv -p proof.json")
    jst("export -c circuit --format verifier -o verifier --with-weights")
    jst("verify -c verifier -p proof.json -i other.json")
    jst("verify -c verifier -p proof.json -i swapped.csv", status=1)


def test_the_flags_for_tables_reach_every_command_that_reads_data(jst, tmp_path):
    echo("float[1,2]")
    write(tmp_path / "a.csv", "é;f1;f0;label\n7;1,500;2;0\nTotal;1,500;2;0\n", "cp1252")
    flags = "--encoding cp1252 --decimal , --columns f0,f1 --skip-lines 3 --header 1"
    assert "--encoding" in jst("quantize m.onnx -d a.csv", status=1).stderr
    jst(f"quantize m.onnx -d a.csv {flags}")
    assert "y: 2 1.5" in jst(f"run m.int64.onnx -i a.csv {flags}").stdout
    report = jst(f"compare m.onnx m.int64.onnx -d a.csv --labels a.csv --json {flags}")
    assert json.loads(report.stdout)["int64_accuracy"] == 1
    for name in ("compile", "autotune", "autocast", "commit", "witness", "prove", "verify"):
        assert "--skip-lines" in jst(f"{name} --help").stdout


def test_the_size_of_calibration_images_is_kept(jst):
    echo("float[1,16]")
    Image.new("L", (4, 4), 200).save("square.png")
    Image.new("L", (8, 2), 200).save("strip.png")
    jst("quantize m.onnx -d square.png")
    jst("run m.int64.onnx -i square.png")
    assert "8 wide and 2 high" in jst("run m.int64.onnx -i strip.png", status=1).stderr


def test_labels_may_be_the_words_in_the_table_of_samples(jst, tmp_path):
    text = """g (float[1,2] x) => (string[1] label, float[1,2] scores) {
        label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["yes", "no"],
            coefficients = [1.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.0]>(x) }"""
    onnx.save(parse(text), "m.onnx")
    write(tmp_path / "a.csv", "a,b,label\n3,1,yes\n1,4,no\n5,2,yes\n2,6,yes\n")
    jst("quantize m.onnx -d a.csv")
    report = json.loads(jst("compare m.onnx m.int64.onnx -d a.csv --labels a.csv --json").stdout)
    assert report["float_accuracy"] == report["int64_accuracy"] == 0.75


def test_a_verifier_checks_words_as_the_prover_does(jst, tmp_path):
    text = """g (string[1,1] home) => (float[1,1,2] y) {
        y = ai.onnx.ml.OneHotEncoder<cats_strings = ["rent", "nan"]>(home) }"""
    onnx.save(parse(text), "m.onnx")
    for name, cell in (("empty", ""), ("unknown", "boat"), ("similar", "Rent")):
        write(tmp_path / f"{name}.csv", f"id,home\n1,{cell}\n")
    jst("compile m.onnx -d empty.csv -c circuit --input-visibility public")
    jst("prove -c circuit -i empty.csv -p proof.json")
    jst("verify -c circuit -p proof.json -i empty.csv")
    jst("verify -c circuit -p proof.json -i unknown.csv", status=1)
    assert "knows 'rent'" in jst("verify -c circuit -p proof.json -i similar.csv", status=1).stderr
