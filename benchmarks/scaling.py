"""How quantize and compile grow with ten times the layers, and ten times the samples.

    python benchmarks/scaling.py [--layers 20] [--samples 100]

Times are taken inside one process, so that start-up cannot flatter the ratios.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from measured import jst as measured_jst

import jst

WIDTH, SIDE = 8, 16


def network(layers: int, height: int = SIDE) -> onnx.ModelProto:
    """Residual convolutions, small enough that values keep their size at any depth."""
    random, shape = np.random.default_rng(0), f"float[1,{WIDTH},{height},{SIDE}]"
    steps = " ".join(
        f"c{i} = Conv<pads = [1,1,1,1]>(x{i}, w{i}) s{i} = Add(c{i}, x{i}) x{i + 1} = Relu(s{i})"
        for i in range(layers)
    )
    header = '<ir_version: 9, opset_import: ["": 18]>'
    model = onnx.parser.parse_model(f"{header} g ({shape} x0) => ({shape} x{layers}) {{ {steps} }}")
    for index in range(layers):
        weights = random.normal(0, 0.1 / layers, (WIDTH, WIDTH, 3, 3)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{index}"))
    return model


def costs(layers: int, samples: int) -> tuple[float, float, float, float]:
    """Seconds to quantize and to compile, the peak MB of `jst quantize`, and the data's MB."""
    data = np.random.default_rng(1).normal(size=(samples, WIDTH, SIDE, SIDE)).astype(np.float32)
    with tempfile.TemporaryDirectory() as name:
        model, values = Path(name, "m.onnx"), Path(name, "x.npy")
        onnx.save(network(layers), model)
        np.save(values, data)
        started = time.perf_counter()
        path = jst.quantize_model(model, data=values).path
        middle = time.perf_counter()
        jst.compile_model(path, Path(name, "circuit"))
        ended = time.perf_counter()
        peak = measured_jst("quantize", model, "-d", values).peak_bytes
    return middle - started, ended - middle, peak / 1e6, data.nbytes / 1e6


def main() -> None:
    """Print the three cases, with ratios to the first."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=20)
    parser.add_argument("--samples", type=int, default=100)
    given = parser.parse_args()
    costs(1, 1)  # imports
    base = None
    print("| Layers | Samples | Quantize | Compile | Peak memory | Data |\n|-:|-:|-:|-:|-:|-:|")
    for deeper, longer in ((1, 1), (10, 1), (1, 10)):
        layers, samples = given.layers * deeper, given.samples * longer
        found = costs(layers, samples)
        base = base or found
        times = " | ".join(f"{found[i]:.2f} s ({found[i] / base[i]:.1f}×)" for i in (0, 1))
        print(f"| {layers} | {samples} | {times} | {found[2]:.0f} MB | {found[3]:.0f} MB |")


if __name__ == "__main__":
    main()
