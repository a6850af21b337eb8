"""How `prepare` scales: `python benchmarks/passes.py nodes` or `... weights`."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from jst.graph.io import load_model, save_model
from jst.graph.prepare import prepare
from jst.graph.runtime import Session

HEADER = '<ir_version: 8, opset_import: ["": 11, "local": 1]>'
FUNCTION = '<domain: "local", opset_import: ["": 11]> F (a) => (b) { b = Tanh(a) }'
# Ten nodes that between them need inlining, conversion, folding and clean-up.
BLOCK = """
    a{i} = Gemm(x{i}, w)  b{i} = BatchNormalization(a{i}, v, v, v, v)  c{i} = local.F(b{i})
    d{i} = Unsqueeze<axes = [0]>(c{i})  s{i} = Shape(c{i})  e{i} = Reshape(d{i}, s{i})
    k{i} = Constant<value = int64 {{2}}>()  f{i} = Cast<to = 1>(k{i})  g{i} = Mul(e{i}, f{i})
    x{j} = Softmax(g{i})"""


def seconds_to_prepare(nodes: int) -> float:
    """CPU time for a chain of this many nodes."""
    blocks = nodes // 10
    body = "".join(BLOCK.format(i=i, j=i + 1) for i in range(blocks))
    weights = "<float[2,2] w = {1, 2, 3, 4}, float[2] v = {1, 2}>"
    graph = f"g (float[N,2] x0) => (float[N,2] x{blocks}) {weights} {{ {body} }}"
    proto = onnx.parser.parse_model(f"{HEADER} {graph} {FUNCTION}")
    started = time.process_time()
    prepare(proto)
    return time.process_time() - started


def time_by_nodes() -> None:
    """Print the time for 5,000 and 20,000 nodes; linear growth gives a ratio of 4."""
    seconds_to_prepare(100)
    small, large = seconds_to_prepare(5_000), seconds_to_prepare(20_000)
    print(f"5,000 nodes: {small:.1f} s; 20,000 nodes: {large:.1f} s; ratio {large / small:.1f}")


def write_large_model(path: Path, layers: int = 36, width: int = 4096) -> None:
    """A chain of MatMuls, each of which rotates its input by one place."""
    body = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    graph = f"g (float[N,{width}] x0) => (float[N,{width}] x{layers}) {{ {body} }}"
    proto = onnx.parser.parse_model(f"{HEADER} {graph}")
    weight = np.roll(np.eye(width, dtype=np.float32), 1, axis=1)
    with path.with_name("weights").open("wb") as file:
        for i in range(layers):
            place = {"location": "weights", "offset": file.tell(), "length": weight.nbytes}
            entries = [{"key": key, "value": str(value)} for key, value in place.items()]
            proto.graph.initializer.add(
                name=f"w{i}", data_type=1, dims=weight.shape, data_location=1, external_data=entries
            )
            weight.tofile(file)
    path.write_bytes(proto.SerializeToString())


def memory_by_weights() -> None:
    """Print the peak memory of each step on a model of 2.25 GiB."""
    with tempfile.TemporaryDirectory() as folder:
        source, copy = Path(folder, "m.onnx"), Path(folder, "prepared.onnx")
        write_large_model(source)
        size = source.with_name("weights").stat().st_size

        def report(step: str) -> None:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            print(f"{step}: peak {peak / 2**20:,.0f} MiB, {peak / size:.2f} of the weights")

        save_model(prepare(source), copy)
        report("load, prepare and save")
        x = np.arange(4096, dtype=np.float32)[None]
        (y,) = Session(load_model(copy)).run({"x0": x}).values()
        np.testing.assert_array_equal(y, np.roll(x, 36))
        report("run")


if __name__ == "__main__":
    {"nodes": time_by_nodes, "weights": memory_by_weights}[sys.argv[1]]()
