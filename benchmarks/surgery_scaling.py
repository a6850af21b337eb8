"""The DLA pipeline's time on graphs of up to 20,000 nodes, which should grow linearly.

    python benchmarks/surgery_scaling.py [--nodes 20000]

Exits with 1 if a node of the largest graph costs over 1.5 times what one of the smallest does.
"""

import argparse
import sys
import time

import numpy as np
import onnx

import jst
from jst.graph.io import load_model
from jst.tools.surgery.options import SurgeryOptions
from jst.tools.surgery.registry import PIPELINE, find_surgery

MOST_GROWTH = 1.5

_WIDTH = 8
# Each block has its own weights, and all of them share three constants.
_BLOCK = """
    a{i} = Gemm(x{i}, w{i}, bias)   b{i} = Tanh(a{i})
    c{i} = Reshape(b{i}, folded)    d{i} = Transpose<perm=[0,2,1]>(c{i})
    e{i} = Softmax(d{i})            f{i} = Flatten(e{i})
    g{i} = Mul(f{i}, half)          h{i} = Mul(x{i}, half)
    s{i} = Add(g{i}, h{i})          x{next} = Relu(s{i})"""
_BLOCK_NODES = 10


def chain(nodes: int) -> onnx.ModelProto:
    """A residual network of this many nodes, none of rank 4."""
    blocks, generator = nodes // _BLOCK_NODES, np.random.default_rng(0)
    body = "".join(_BLOCK.format(i=i, next=i + 1) for i in range(blocks))
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18]>
        chain (float[1,{_WIDTH}] x0) => (float[1,{_WIDTH}] x{blocks}) {{ {body} }}"""
    )
    arrays = {f"w{i}": generator.normal(0, 0.3, (_WIDTH, _WIDTH)) for i in range(blocks)}
    arrays |= {"bias": generator.normal(size=_WIDTH), "half": np.array(0.5)}
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    for name, array in {**arrays, "folded": np.array([1, 2, -1])}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def measure(nodes: int) -> tuple[float, float]:
    """The CPU seconds of the transforms alone, and of a whole run with its check."""
    model = chain(nodes)
    started = time.process_time()
    find_surgery(PIPELINE)(load_model(model), SurgeryOptions())
    transformed = time.process_time()
    jst.make_dla_compatible(model)
    return transformed - started, time.process_time() - transformed


def main() -> int:
    """Print a row for each size, then the growth of the cost per node."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    most = parser.parse_args().nodes
    measure(_BLOCK_NODES)  # Imports.
    print(" nodes  transforms  whole run  per node")
    costs = []
    for nodes in (most // 8, most // 4, most // 2, most):
        transforms, whole = measure(nodes)
        costs.append(whole / nodes)
        print(f"{nodes:6} {transforms:9.1f} s {whole:8.1f} s {1e3 * costs[-1]:6.2f} ms", flush=True)
    growth = costs[-1] / costs[0]
    print(f"Eight times the nodes cost {growth:.2f} times as much each (at most {MOST_GROWTH}).")
    return int(growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
