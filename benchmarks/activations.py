"""How compile, prove and verify grow with ten times the activations and the same weights.

    python benchmarks/activations.py [--tokens 128] [--height 256] [--keep FOLDER]

Each command is a whole process. Outputs are one row, so that public values do not grow.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measured import jst
from scaling import SIDE, WIDTH, network

HEADS, DEPTH = 3, 64
FEATURES = HEADS * DEPTH


def transformer(tokens: int) -> onnx.ModelProto:
    """One causal block in GPT-2's form, and the mean of its results over the tokens."""
    heads = " ".join(
        f"{x}0 = MatMul(n, w{x}) {x}1 = Reshape({x}0, split) {x} = Transpose<perm={perm}>({x}1)"
        for x, perm in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    )
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 20]>
        g (float[1,{tokens},{FEATURES}] x) => (float[1,{FEATURES}] y) {{
            n = LayerNormalization(x, gain, shift) {heads}
            raw = MatMul(q, k) scores = Mul(raw, root) masked = Add(scores, mask)
            p = Softmax(masked) a = MatMul(p, v) t = Transpose<perm=[0,2,1,3]>(a)
            flat = Reshape(t, merge) o = MatMul(flat, wo) r = Add(o, x)
            m = LayerNormalization(r, gain, shift) u = MatMul(m, up) b = Add(u, bias)
            g = Gelu(b) d = MatMul(g, down) s = Add(d, r) y = ReduceMean<keepdims=0>(s, one) }}""")
    random, wide = np.random.default_rng(0), 4 * FEATURES
    shapes = {f"w{x}": (FEATURES, FEATURES) for x in "qkvo"}
    shapes |= {"up": (FEATURES, wide), "down": (wide, FEATURES)}
    reals = {name: random.normal(size=shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    reals |= {"gain": random.normal(1, 0.1, FEATURES), "shift": random.normal(0, 0.1, FEATURES)}
    reals |= {"bias": random.normal(0, 0.1, wide), "root": np.array(DEPTH**-0.5)}
    reals["mask"] = np.where(np.tri(tokens), 0, -np.inf)
    integers = {"split": [1, tokens, HEADS, DEPTH], "merge": [1, tokens, FEATURES], "one": [1]}
    arrays = {name: x.astype(np.float32) for name, x in reals.items()} | integers
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items()
    )
    return model


def convolutions(height: int) -> onnx.ModelProto:
    """Residual convolutions, and the mean of each channel."""
    model = network(20, height)
    model.graph.node.append(onnx.helper.make_node("GlobalAveragePool", ["x20"], ["y"]))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [1, WIDTH, 1, 1]))
    return model


def measure(folder: Path, model: onnx.ModelProto, shape: tuple[int, ...]) -> list[float]:
    """The seconds of compile, prove and verify, and the peak MB of compile."""
    folder.mkdir(parents=True, exist_ok=True)
    data = np.random.default_rng(1).normal(size=(4, *shape)).astype(np.float32)
    onnx.save(model, folder / "m.onnx")
    np.save(folder / "data.npy", data)
    np.save(folder / "x.npy", data[:1])
    jst("quantize", folder / "m.onnx", "-d", folder / "data.npy")
    circuit, proof = ("-c", folder / "circuit"), ("-p", folder / "proof.json")
    runs = [
        jst("compile", folder / "m.int64.onnx", *circuit),
        jst("prove", *circuit, "-i", folder / "x.npy", *proof),
        jst("verify", *circuit, *proof),
    ]
    return [*(run.seconds for run in runs), runs[0].peak_bytes / 1e6]


def main() -> None:
    """Print each model at two sizes, with ratios to the smaller."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--height", type=int, default=256)
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    # Scores grow with the square of the tokens, so six times those give ten times the activations.
    cases = {
        "transformer": [(transformer(n), (n, FEATURES)) for n in (given.tokens, 6 * given.tokens)],
        "convolutions": [
            (convolutions(n), (WIDTH, n, SIDE)) for n in (given.height, 10 * given.height)
        ],
    }
    print("| Model | Input | Compile, s | Prove, s | Verify, s | Compile, MB |\n|-|-|-:|-:|-:|-:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, sizes in cases.items():
            base = None
            for number, (model, shape) in enumerate(sizes):
                found = measure(Path(given.keep or scratch, f"{name}{number}"), model, shape)
                base = base or found
                cells = (f"{x:.2f} ({x / y:.1f}×)" for x, y in zip(found, base, strict=True))
                print(f"| {name} | {list(shape)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
