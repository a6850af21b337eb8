import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import jst
from jst.autotune.constraints.objective import Constraints
from jst.autotune.constraints.probe import Probe
from jst.autotune.constraints.tune import tune_constraints
from jst.backends import count_constraints
from jst.cli import app
from jst.int64.file import load_graph
from jst.quantize.job import start_job
from tests.autotune.helpers import images, residual_net
from tests.graph.helpers import normal, parse, run_plain
from tests.int64.runtime import Int64Session

OPTIONS = jst.AutotuneOptions(backend="r1cs", schemes_per_region=12)
LOOSE = jst.QuantizeOptions(tolerance=0.02)


def tune(folder, model=None, quantize=LOOSE, **changes):
    options = replace(OPTIONS, **changes)
    model = model or residual_net()
    return jst.autotune_model(model, folder, data=images(16), options=options, quantize=quantize)


def in_both(model, path, inputs):
    """The float model's and the int64 file's scores, both from ONNX Runtime."""
    session = Int64Session(path)
    (source,), (port,) = session.graph.inputs, session.graph.outputs
    samples = [{source.spec.name: x[None]} for x in inputs]
    exact = [session.run(sample)[port.spec.name] / port.scale for sample in samples]
    floats = [run_plain(model, sample)[port.spec.name] for sample in samples]
    return np.concatenate(floats), np.concatenate(exact)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return tune(tmp_path_factory.mktemp("tuned"))


def test_the_result_is_a_cheaper_int64_model_within_the_tolerance(tuned, tmp_path):
    plain = jst.quantize_model(residual_net(), tmp_path / "p.onnx", data=images(16), options=LOOSE)
    assert plain.path.read_bytes() == tuned.path.with_name("baseline.onnx").read_bytes()
    counts = [
        sum(count_constraints(load_graph(p), "r1cs").values()) for p in (plain.path, tuned.path)
    ]
    assert counts == [tuned.baseline, tuned.best] and tuned.best < tuned.baseline
    floats, exact = in_both(residual_net(), tuned.path, images(16))
    assert np.abs(floats - exact).max() <= 0.02 * np.abs(floats).max()
    assert tuned.accuracy.samples == 4


def test_tuning_and_comparing_count_for_the_transparent_backend(tmp_path):
    found = tune(tmp_path, backend="transparent", schemes_per_region=3, min_agreement=0.9)
    assert found.best < found.baseline
    assert found.best == sum(count_constraints(load_graph(found.path), "transparent").values())
    assert found.best != sum(count_constraints(load_graph(found.path), "groth16").values())
    compared = jst.compare_model(residual_net(), found.path, images(2), backend="transparent")
    assert compared.constraints == found.best


def test_the_trade_off_gives_accuracy_for_constraints(tuned):
    costs, errors = zip(*((row.cost, row.error) for row in tuned.trade_off), strict=True)
    assert len(costs) > 2 and list(costs) == sorted(costs)
    assert list(errors) == sorted(errors, reverse=True)


def test_repeated_blocks_are_one_stage(tuned):
    rows = tuned.path.with_name("trials.csv").read_text().splitlines()
    stages = {row.split(",")[0] for row in rows if row.startswith("pattern")}
    assert sorted(stage[-2:] for stage in stages) == ["×1", "×1", "×2"]


def test_its_own_cache_gives_the_same_model_in_few_trials(tuned, tmp_path):
    again = tune(tmp_path, pattern_cache=tuned.pattern_cache)
    assert again.path.read_bytes() == tuned.path.read_bytes()
    assert again.trials <= tuned.trials / 5


def test_the_cache_carries_over_to_another_model(tuned, tmp_path):
    deeper = residual_net(blocks=3)
    cached = tune(tmp_path / "cached", deeper, pattern_cache=tuned.pattern_cache)
    assert cached.best <= cached.baseline
    assert cached.trials < tune(tmp_path / "fresh", deeper).trials


def test_an_interrupted_search_ends_with_the_same_model(tuned, tmp_path, monkeypatch):
    measure, calls = Constraints.measure, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) in (1, 4, 17, 30):
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(Constraints, "measure", interrupted)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            tune(tmp_path)
    resumed = tune(tmp_path)
    assert resumed.path.read_bytes() == tuned.path.read_bytes()
    assert resumed.pattern_cache.read_text() == tuned.pattern_cache.read_text()
    assert len(calls) == 1 + tuned.trials + 4


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"model": residual_net(seed=1)}, "model"),
        ({"backend": "groth16"}, "backend"),
        ({"quantize": jst.QuantizeOptions()}, "tolerance"),
    ],
)
def test_another_searchs_state_is_refused_and_left(tuned, change, key):
    before = {path: path.read_bytes() for path in tuned.path.parent.iterdir()}
    with pytest.raises(jst.FormatError, match=f"another {key}"):
        tune(tuned.path.parent, **change)
    assert before == {path: path.read_bytes() for path in tuned.path.parent.iterdir()}


def test_a_filter_leaves_the_other_regions_plain():
    options = replace(OPTIONS, node_filter=["conv1"])
    search = tune_constraints(residual_net(), images(16), LOOSE, options, None).search
    changed = {name for c in search.candidates.values() for name in search.objective.layers(c.plan)}
    assert changed == {"conv1", "add1", "relu1"}
    with pytest.raises(jst.JstError, match="No node"):
        tune_constraints(
            residual_net(), images(16), LOOSE, replace(options, node_filter=["z*"]), None
        )


@pytest.mark.parametrize(("head", "found"), [("Softmax", True), ("Sigmoid", True), ("Neg", False)])
def test_margins_are_taken_before_a_squashing_head(head, found):
    job = start_job(residual_net(0, head=head), images(8), LOOSE)
    probe = Probe(job, job.samples)
    assert probe.heads == ({"head"} if found else set())
    for name in probe.logits.values():
        logits = run_plain(residual_net(0), job.samples[0])["y"]
        np.testing.assert_allclose(probe.reference(job.samples[0])[name], logits, atol=1e-5)


def test_a_label_is_judged_by_the_scores_that_it_is_chosen_from():
    text = "g (float[1,36] x) => (int64[1,1] y) { s = MatMul(x, w) [pick] y = ArgMax<axis=1>(s) }"
    job = start_job(parse(text, w=normal(36, 5)), images(8).reshape(8, 36), LOOSE)
    probe = Probe(job, job.samples)
    (scores,) = probe.reference(job.samples[0]).values()
    np.testing.assert_allclose(scores, job.samples[0]["x"] @ normal(36, 5), atol=1e-5)
    assert probe.heads == {"pick"}


def test_the_search_needs_data(tmp_path):
    with pytest.raises(jst.JstError, match="-d"):
        jst.autotune_model(residual_net(), tmp_path)


def test_the_commands(tuned, tmp_path):
    model, data = tmp_path / "net.onnx", tmp_path / "data.npy"
    model.write_bytes(residual_net().SerializeToString())
    np.save(data, images(16))

    def run(*words, code=0):
        result = CliRunner().invoke(app, [str(word) for word in words])
        assert result.exit_code == code, result.output
        return result.stdout

    flags = [model, "-d", data, "--tolerance", 0.02, "--backend", "r1cs"]
    flags += ["--pattern-cache", tuned.pattern_cache]
    report = json.loads(run("autotune", *flags, "-o", tmp_path / "out", "--json"))
    assert (report["baseline"], report["best"]) == (tuned.baseline, tuned.best)
    assert "within the bound" in run("autotune", *flags, "-o", tmp_path / "out")
    assert "held-back" in run("quantize", *flags, "--autotune")
    assert (tmp_path / "net.int64.onnx").read_bytes() == tuned.path.read_bytes()
    run("autotune", model, "--min-agreement", 99, code=2)
    run("autotune", tuned.path, "-d", data, "-o", tmp_path / "int64", code=1)

    tree = json.loads(run("regions", model, "--json"))
    parts = [row["constraints"] for row in tree["regions"][1:]]
    assert tree["patterns"] == 3 and 0.5 < sum(parts) / tree["constraints"] < 1
    assert "conv1, add1, relu1" in run("regions", model, "--verbose")


@pytest.mark.parametrize(
    ("name", "backend", "saving"),
    [
        ("lenet5", "r1cs", 0.25),
        pytest.param("lenet5", "groth16", 0.15, marks=pytest.mark.slow),
        pytest.param("tiny_resnet8", "r1cs", 0.20, marks=pytest.mark.slow),
    ],
)
def test_real_classifiers_get_cheaper_and_still_agree(models, tmp_path, name, backend, saving):
    model, options = models / name, jst.AutotuneOptions(min_agreement=0.99, backend=backend)
    data = model / "calib.npz"
    result = jst.autotune_model(model / "model.onnx", tmp_path, data=data, options=options)
    assert result.best <= (1 - saving) * result.baseline and result.agreement_bound >= 0.99
    compared = jst.compare_model(
        model / "model.onnx", result.path, model / "test.npz", backend=backend
    )
    assert compared.accuracy.top1_agreement >= 0.985
