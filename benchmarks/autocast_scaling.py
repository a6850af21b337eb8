"""Show that autocast's time grows linearly with the graph, and that it takes a model over 2 GiB.

python benchmarks/autocast_scaling.py            graphs of 2,500 to 20,000 nodes
python benchmarks/autocast_scaling.py --large    2.25 GiB of external weights
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import jst

SIZES = (2_500, 5_000, 10_000, 20_000)
LARGE_WIDTH, LARGE_LAYERS = 8192, 9


def model_of(
    nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int
) -> onnx.ModelProto:
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, width])
        for name in (nodes[0].input[0], nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, "benchmark", [x], [y], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def long_model(size: int) -> onnx.ModelProto:
    """Blocks of five nodes, with weights of their own and one constant that all share."""
    rng = np.random.default_rng(0)
    nodes, weights = [], [numpy_helper.from_array(np.float32([0.5]), "shared")]
    for block in range(size // 5):
        weight = rng.uniform(-0.3, 0.3, (8, 8)).astype(np.float32)
        weights.append(numpy_helper.from_array(weight, f"w{block}"))
        steps = [
            ("MatMul", f"w{block}"),
            ("Add", "shared"),
            ("Tanh",),
            ("Mul", "shared"),
            ("Relu",),
        ]
        for op_type, *operands in steps:
            nodes.append(
                helper.make_node(op_type, [f"t{len(nodes)}", *operands], [f"t{len(nodes) + 1}"])
            )
    return model_of(nodes, weights, 8)


def write_large_model(path: Path) -> None:
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    with path.with_name("weights").open("wb") as file:
        for layer in range(LARGE_LAYERS):
            weight = rng.random((LARGE_WIDTH, LARGE_WIDTH), np.float32)
            weight -= 0.5
            weight *= (12 / LARGE_WIDTH) ** 0.5
            tensor = TensorProto(name=f"w{layer}", dims=weight.shape, data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": weight.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
            weights.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"t{layer}", tensor.name], [f"t{layer + 1}"]))
    onnx.save(model_of(nodes, weights, LARGE_WIDTH), path)


def scaling(folder: Path, low_type: str) -> None:
    options = jst.AutocastOptions(low_type, op_types_to_exclude=["Mul"])
    jst.autocast_model(long_model(5), folder / "out.onnx", options=options)
    print("nodes  CPU seconds  time per node, relative to the first")
    first = 0.0
    for size in SIZES:
        model, start = long_model(size), time.process_time()
        jst.autocast_model(model, folder / "out.onnx", options=options)
        seconds = time.process_time() - start
        first = first or seconds / size
        print(f"{size:5}  {seconds:11.1f}  {seconds / size / first:.2f}", flush=True)


def large(folder: Path, low_type: str) -> None:
    write_large_model(folder / "model.onnx")
    start = time.process_time()
    options = jst.AutocastOptions(low_type, keep_io_types=True)
    result = jst.autocast_model(folder / "model.onnx", options=options)
    print(f"{time.process_time() - start:.0f} CPU seconds. {result.accuracy.summary('random')}")
    print(
        f"Peak resident memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB"
    )
    for path in sorted(folder.iterdir()):
        print(f"{path.stat().st_size / 2**30:5.2f} GiB  {path.name}")
    onnx.checker.check_model(result.path, full_check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("-t", "--type", choices=["fp16", "bf16"], default="fp16")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (large if arguments.large else scaling)(Path(scratch), arguments.type)
