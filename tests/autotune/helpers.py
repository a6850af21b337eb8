"""Small graphs and a small residual classifier."""

import numpy as np

from jst.graph.edit import UniqueNames
from jst.graph.io import load_model
from jst.graph.regions import RegionType, find_regions
from tests.graph.helpers import normal, parse


def model_of(body, outputs="y", **weights):
    declared = ", ".join(f"float[2,8] {name}" for name in outputs.split())
    model = load_model(
        parse(f"g (float[2,8] x, float[2,8] z) => ({declared}) {{ {body} }}", **weights)
    )
    return UniqueNames()(model).model


def root_of(body, outputs="y", **weights):
    return find_regions(model_of(body, outputs, **weights).graph)


def leaves(root):
    return [region for region in root.walk() if region.type == RegionType.LEAF]


def chain(ops, source="x", prefix="t", result="y"):
    names = [source, *(f"{prefix}{i}" for i in range(len(ops) - 1)), result]
    return " ".join(f"{b} = {op}({a})" for op, a, b in zip(ops, names, names[1:], strict=False))


def residual_net(blocks=2, seed=0, head="Identity", batch="1"):
    """A stem, `blocks` equal residual blocks and one more that ends in five class scores."""
    weights = {"stem": normal(4, 1, 3, 3, seed=seed) / 3, "dense": normal(144, 5, seed=seed) / 12}
    lines = ["[stem] s = Conv<pads=[1,1,1,1]>(x, stem)", "[act] r0 = Relu(s)"]
    for i in range(blocks + 1):
        weights[f"w{i}"] = normal(4, 4, 3, 3, seed=seed + i + 1) / 8
        lines += [
            f"[conv{i}] c{i} = Conv<pads=[1,1,1,1]>(r{i}, w{i})",
            f"[add{i}] a{i} = Add(c{i}, r{i})",
            f"[relu{i}] r{i + 1} = Relu(a{i})",
        ]
    lines += [f"[flat] f = Flatten(r{blocks + 1})", "[fc] l = MatMul(f, dense)"]
    body = "\n".join([*lines, f"[head] y = {head}(l)"])
    return parse(f"g (float[{batch},1,6,6] x) => (float[{batch},5] y) {{ {body} }}", **weights)


def images(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 1, 6, 6)).astype(np.float32)
