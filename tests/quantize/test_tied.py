"""An embedding table that also scores the tokens is stored once."""

import numpy as np
import onnx
import pytest

import jst
from jst.int64 import file
from jst.int64.file import load_graph, to_proto
from tests.quantize import tiny_transformers as tiny
from tests.quantize.lowering.helpers import agrees_on_all, assert_close, build, float_outputs

WORDS, WIDTH = 2048, 32
TEXTS = [{"ids": row} for row in np.random.default_rng(0).integers(0, WORDS, (24, 1, 3))]


def decoder(*, tied=True):
    """One channel is far larger than the others, so that columns would get scales of their own."""
    constants = tiny.weights(words=(WORDS, WIDTH), gain=(WIDTH,), shift=(WIDTH,))
    constants["words"][:, 0] *= 64
    head = constants["words"].T.copy()
    head[-1, -1] += 0 if tied else 0.05
    body = "e = Gather(words, ids) n = LayerNormalization(e, gain, shift) logits = MatMul(n, head)"
    return build(body, TEXTS[0], outputs="logits", head=head, **constants)


def matrices(model):
    return sum(np.prod(x.dims) == WORDS * WIDTH for x in model.graph.initializer)


@pytest.mark.parametrize("tied", [True, False])
def test_only_equal_weights_are_stored_once(tied):
    graph = agrees_on_all(decoder(tied=tied), TEXTS[:2], TEXTS[2:])
    assert matrices(to_proto(graph)) == (1 if tied else 2)


def test_a_narrow_table_is_stored_once_in_the_circuit_too(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "MANY_WEIGHTS", 0)
    model, path, circuit = decoder(), tmp_path / "model.int64.onnx", tmp_path / "circuit"
    jst.quantize_model(model, path, data=TEXTS[1:])
    table, head = (x.value for x in load_graph(path).tensors if x.size == WORDS * WIDTH)
    assert table.itemsize < 8
    assert np.shares_memory(table, head)

    jst.compile_model(path, circuit, backend="transparent")
    assert matrices(onnx.load(circuit / path.name)) == 1
    assert (circuit / "system.bin").stat().st_size < 1.5 * table.nbytes
    jst.prove(circuit, TEXTS[0], tmp_path / "proof.json")
    ran = jst.run_model(path, TEXTS[0])
    assert jst.verify(circuit, tmp_path / "proof.json").outputs == {
        "logits": ran.samples[0]["logits"].ravel().tolist()
    }
    assert_close({"logits": ran.reals["logits"][0]}, float_outputs(model, TEXTS[0]))
