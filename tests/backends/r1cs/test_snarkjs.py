"""snarkjs reads, checks and proves what is exported."""

import json

import numpy as np
import pytest

from jst.int64.evaluate import evaluate
from jst.quantize.pipeline import quantize_graph
from tests.backends.r1cs.helpers import export, read_wtns, sections, snarkjs
from tests.circuit.cases import CASES
from tests.circuit.helpers import compile_graph, flat, node, privates_of

_PROVE = """
const snarkjs = require("snarkjs");
const [r1cs, wtns] = process.argv.slice(1);
(async () => {
  const [fresh, mixed, tau, key] = [0, 1, 2, 3].map(() => ({ type: "mem" }));
  const curve = await snarkjs.curves.getCurveFromName("bn128");
  await snarkjs.powersOfTau.newAccumulator(curve, 5, fresh);
  await snarkjs.powersOfTau.contribute(fresh, mixed, "test", "entropy");
  await snarkjs.powersOfTau.preparePhase2(mixed, tau);
  await snarkjs.zKey.newZKey(r1cs, tau, key);
  const verifier = await snarkjs.zKey.exportVerificationKey(key);
  const { proof, publicSignals } = await snarkjs.groth16.prove(key, wtns);
  const changed = publicSignals.map((signal) => String(BigInt(signal) + 1n));
  const valid = await snarkjs.groth16.verify(verifier, publicSignals, proof);
  const forged = await snarkjs.groth16.verify(verifier, changed, proof);
  console.log(JSON.stringify({ valid, forged, publicSignals }));
  process.exit(0);
})();
"""


def test_snarkjs_sets_up_proves_and_verifies_a_tiny_export(tmp_path):
    circuit = CASES["rescale, check, relu"].circuit
    run = node("-e", _PROVE, *export(tmp_path, circuit.program, {"x0": np.array([11])}))
    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert result["valid"] and not result["forged"]
    claim = circuit.layout.read([int(signal) for signal in result["publicSignals"]])
    assert claim.values == {"outputs": {"y0": [2]}}


@pytest.mark.slow
def test_snarkjs_accepts_lenet5_and_rejects_a_changed_output(tmp_path, models):
    folder = models / "lenet5"
    graph = quantize_graph(folder / "model.onnx", folder / "calib.npz").graph
    (port,) = graph.inputs
    image = np.load(folder / "test.npz")[port.spec.name][0]
    sample = {port.spec.name: image.reshape(port.tensor.shape)}
    circuit = compile_graph(graph)
    r1cs, wtns = export(tmp_path, circuit.program, privates_of(circuit, graph, sample))
    claim = circuit.layout.read(read_wtns(wtns)[1 : 1 + circuit.layout.count])
    assert claim.values["outputs"] == flat(evaluate(graph, sample))

    accepted = snarkjs("wtns", "check", r1cs, wtns)
    assert accepted.returncode == 0 and "WITNESS IS CORRECT" in accepted.stdout

    content = bytearray(wtns.read_bytes())
    content[32 - len(sections(wtns)[2])] ^= 1
    wtns.write_bytes(content)
    rejected = snarkjs("wtns", "check", r1cs, wtns)
    assert rejected.returncode != 0 and "WITNESS IS NOT CORRECT" in rejected.stdout
