"""The cost of one element of LayerNorm, GELU and Softmax, on each backend.

    python benchmarks/layers.py [--bits 12 16 20] [--tokens 32] [--blocks 6]

Each layer stands between the matrix products that it has in MiniLM, with random weights. Its cost
is what the circuit saves without it, so its tables and all roundings that it causes are counted.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from jst import backends
from jst.circuit.compile import compile_graph
from jst.quantize.job import start_job
from jst.quantize.options import QuantizeOptions
from jst.quantize.planning.precision import Setting
from jst.quantize.planning.search import typical_bits

WIDTH, HEADS, INNER = 384, 12, 1536
_SAMPLES = 4

_SCORES = "q# = MatMul(x, head#) t# = Transpose<perm = [0, 2, 1]>(q#) a# = MatMul(q#, t#)"
_BLOCKS = {
    "LayerNorm": ("a# = MatMul(x, in#)", "b# = LayerNormalization(a#, gain, bias)", "in#"),
    "GELU": ("a# = MatMul(x, up#)", "b# = Gelu(a#)", "down#"),
    "Softmax": (_SCORES, "b# = Softmax(a#)", "q#"),
    "Softmax, causal": (_SCORES, "m# = Add(a#, mask) b# = Softmax(m#)", "q#"),
}
"""What comes before each layer, the layer, and what its result is multiplied by."""


def model(layer: str, tokens: int, blocks: int, *, without: bool) -> onnx.ModelProto:
    """So many blocks of the layer, side by side on one input."""
    before, middle, after = _BLOCKS[layer]
    block = f"{before} {'b# = Identity(a#)' if without else middle} y# = MatMul(b#, {after}) "
    body = "".join(block.replace("#", str(number)) for number in range(blocks))
    outputs = ", ".join(f"y{number}" for number in range(blocks))
    made = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[1, {tokens}, {WIDTH}] x) => '
        f"(float[?, ?, ?] y) {{ {body} y = Sum({outputs}) }}"
    )
    rng = np.random.default_rng(0)
    shapes = {"in": (WIDTH, WIDTH), "up": (WIDTH, INNER), "down": (INNER, WIDTH)}
    shapes["head"] = (HEADS, WIDTH, WIDTH // HEADS)  # type: ignore[assignment]
    arrays = {
        f"{name}{number}": rng.normal(0, shape[-2] ** -0.5, shape)
        for name, shape in shapes.items()
        for number in range(blocks)
    }
    arrays |= {"gain": rng.uniform(0.5, 2, WIDTH), "bias": rng.normal(0, 0.1, WIDTH)}
    arrays["mask"] = np.triu(np.full((tokens, tokens), np.finfo(np.float32).min), 1)
    read = {name for node in made.graph.node for name in node.input}
    made.graph.initializer.extend(
        numpy_helper.from_array(array.astype(np.float32), name)
        for name, array in arrays.items()
        if name in read
    )
    return made


def costs(made: onnx.ModelProto, data: Path, widths: list[int]) -> np.ndarray:
    """The size of the model's circuit, by width and backend."""
    search = start_job(made, data, QuantizeOptions()).search
    usual = typical_bits(search.plan(Setting()))
    graphs = (search.plan(Setting(level=bits - usual)).graph for bits in widths)
    chosen = [backends.by_name(name) for name in ("groth16", "transparent")]
    return np.array(
        [
            [sum(each.count(compile_graph(graph, each.field).program).values()) for each in chosen]
            for graph in graphs
        ]
    )


def main() -> None:
    """Print a row for each layer and width."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, nargs="+", default=[12, 16, 20])
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--blocks", type=int, default=6)
    given = parser.parse_args()
    tokens, blocks = given.tokens, given.blocks
    print("| Layer | Bits | Groth16 constraints | Transparent cells, lookups and products |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "calibration.npy")
        np.save(data, np.random.default_rng(1).normal(size=(_SAMPLES, tokens, WIDTH)))
        for layer in _BLOCKS:
            whole, rest = (
                costs(model(layer, tokens, blocks, without=without), data, given.bits)
                for without in (False, True)
            )
            width = {"LayerNorm": WIDTH, "GELU": INNER}.get(layer, HEADS * tokens)
            for bits, row in zip(
                given.bits, (whole - rest) / (blocks * tokens * width), strict=True
            ):
                print(f"| {layer} | {bits} | {row[0]:.1f} | {row[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
