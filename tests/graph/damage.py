"""Seeded damage to model files: `python -m tests.graph.damage FOLDER FIRST_SEED COUNT`.

It runs as a child process, so that an abort fails one test and shows its seed.
"""

import random
import sys
from pathlib import Path

import numpy as np
import onnx

from jst.errors import ModelError
from jst.graph.io import to_proto
from jst.graph.nodes import all_values, static_shape
from jst.graph.prepare import prepare
from jst.graph.runtime import Session
from tests.graph import test_control_flow, test_opset, test_recurrent
from tests.graph.helpers import assert_same, normal, parse, sample_for

NUMBERS = [0, 0, -1, -1, 1, 2, 3, 7, -9, 2**31, -(2**63), 2**63 - 1]
CNN = """g (float[N,2,6,6] x) => (float[N,3] y)
    <int64[1] rest = {-1}, int64[1] one = {1}, int64[1] zero = {0}, int64[2] twice = {1, 2}> {
    c = Conv<strides = [1, 1], dilations = [1, 1], pads = [1, 1, 1, 1], group = 1>(x, w, v)
    n = BatchNormalization<epsilon = 0.1>(c, v, v, v, v)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 0>(n)
    u = ConvTranspose<strides = [2, 2], group = 1, output_padding = [0, 0]>(p, w)
    a = AveragePool<kernel_shape = [3, 3], strides = [3, 3], auto_pad = "SAME_UPPER">(u)
    d = SpaceToDepth<blocksize = 1>(a)  e = DepthToSpace<blocksize = 1>(d)
    t = Transpose<perm = [0, 2, 3, 1]>(e)  s = Shape(t)  b = Slice(s, zero, one, zero, one)
    k = Div(b, one)  j = Gather<axis = 0>(k, zero)  to = Concat<axis = 0>(j, rest)
    f = Reshape(t, to)  h = Tile(f, twice)  l, r = Split<axis = 1>(h)  i = Cast<to = 1>(l)
    g = Gemm<transB = 1>(i, m)  y = Softmax<axis = 1>(g) }"""


def originals():
    return [
        [parse(CNN, 11, w=normal(2, 2, 3, 3), v=abs(normal(2)), m=normal(3, 18))],
        [test_opset.model_of(*case) for case in test_opset.CASES],
        [test_recurrent.recurrent(op, "BLHCP", steps=2, layout=0) for op in test_recurrent.GATES],
        [
            test_control_flow.loop(2, "on = Less(k2, most)"),
            test_control_flow.scan(", scan_input_axes = [1], scan_output_axes = [0]"),
            parse(test_control_flow.FUNCTIONS, 11),
        ],
    ]


def fields(message):
    for field, content in message.ListFields():
        yield message, field
        if field.type == field.TYPE_MESSAGE:
            for child in content if field.is_repeated else [content]:
                yield from fields(child)


def damage_field(proto, rng):
    """Drop, repeat or change one field, keeping the file readable."""
    found = list(fields(proto))
    numeric = [pair for pair in found if pair[1].type == pair[1].TYPE_INT64]
    message, field = rng.choice(rng.choice([found, numeric]))
    content = getattr(message, field.name)
    texts = [text for node in proto.graph.node for text in (node.op_type, *node.input)]
    choices = {field.TYPE_INT64: NUMBERS, field.TYPE_INT32: range(26), field.TYPE_STRING: texts}
    values = choices.get(field.type) if rng.random() < 0.8 else None
    if field.is_repeated and values:
        content[rng.randrange(len(content))] = rng.choice(values)
    elif field.is_repeated and rng.random() < 0.5:
        content.append(rng.choice(content))
    elif field.is_repeated:
        del content[rng.randrange(len(content))]
    elif values:
        setattr(message, field.name, rng.choice(values))
    else:
        message.ClearField(field.name)


def damaged(families, seed):
    rng = random.Random(seed)
    content = bytearray(rng.choice(rng.choice(families)).SerializeToString())
    if seed % 4:
        proto = onnx.ModelProto.FromString(bytes(content))
        damage_field(proto, rng)
        return proto.SerializeToString()
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    return bytes(content)


def outcome(path):
    try:
        model = prepare(path)
        to_proto(model)
        if any(value.name and static_shape(value) is None for value in all_values(model.graph)):
            return "left"
        sample = sample_for(model)
        actual = Session(model, threads=1).run(sample)
        expected = Session(path, threads=1).run(sample)
    except ModelError:
        return "refused"
    if all(value.dtype != np.float16 for value in expected.values()):
        assert_same(expected, actual, 1e-3)
    return "right"


if __name__ == "__main__":
    path, first, count = Path(sys.argv[1], "m.onnx"), int(sys.argv[2]), int(sys.argv[3])
    families = originals()
    for seed in range(first, first + count):
        print(seed, end=" ", flush=True)
        path.write_bytes(damaged(families, seed))
        print(outcome(path))
