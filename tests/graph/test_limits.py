"""Every refusal happens in a child process, under a cap on memory and CPU time."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from jst.errors import ModelError
from jst.graph.io import load_model, save_model
from tests.graph.helpers import normal, parse

CAPPED = """
import json, resource, sys
from jst.errors import ModelError
from jst.graph.prepare import prepare
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        prepare(path)
        print(json.dumps("accepted"), flush=True)
    except ModelError as error:
        print(json.dumps(error.message), flush=True)
"""


def graph(body, constants=""):
    return parse(f"g (float[1] x) => (float[1] y) <bool yes = {{1}}{constants}> {{ {body} }}")


def nested(depth, wrap):
    body = "t0 = Relu(x)"
    for level in range(depth):
        body = wrap(f"t{level + 1}", f"t{level}", body)
    return f"{body}  y = Identity(t{depth})"


def branch(out, inner, body):
    other = f"b () => (float[1] e{out}) {{ e{out} = Neg(x) }}"
    taken = f"a () => (float[1] {inner}) {{ {body} }}"
    return f"{out} = If(yes) <then_branch = {taken}, else_branch = {other}>"


def loop(out, inner, body, count="n"):
    head = f"b (int64 i{out}, bool c{out}, float[1] h{out}) => (bool d{out}, float[1] {inner})"
    return f"{out} = Loop({count}, yes, x) <body = {head} {{ d{out} = Identity(c{out}) {body} }}>"


def calls(depth, fanout, last="b = Relu(a)"):
    text = "g (float[1] x) => (float[1] y) { y = local.F0(x) }"
    for level in range(depth + 1):
        many = " ".join(f"v{i} = local.F{level + 1}(a)" for i in range(fanout)) + " b = Neg(v0)"
        text += f"""<domain: "local", opset_import: ["": 18, "local": 1]>
            F{level} (a) => (b) {{ {last if level == depth else many} }}"""
    return parse(text)


def hollow_weight():
    proto = graph("y = Add(x, w)")
    proto.graph.initializer.add(name="w", data_type=1, dims=[10**6, 10**6])
    return proto


def huge_sparse():
    proto = graph("y = Add(x, w)")
    tensors = map(onnx.numpy_helper.from_array, (np.float32([1]), np.array([0])), "wi")
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*tensors, [10**12]))
    return proto


def many_nodes():
    node = onnx.ModelProto(graph={"node": [{"op_type": "Relu"}]}).SerializeToString()
    return onnx.ModelProto.FromString(node * 500_001)


FILL = "w = ConstantOfShape<value = double[1] {1}>(s)  v = Cast<to = 1>(w)  y = Add(x, v)"
CASES = {
    "declared input": (lambda: parse("g (float[99999,99999] x) => (float x) {}"), "elements"),
    "rank": (lambda: parse(f"g (float{[1] * 33} x) => (float x) {{}}"), "33 dimensions"),
    "declared weight": (hollow_weight, "needs 4,000,000,000,000 bytes and has 0"),
    "sparse weight": (huge_sparse, "sparse tensors have 1,000,000,000,000 elements"),
    "folded tensor": (lambda: graph(FILL, ", int64[2] s = {99999, 99999}"), "elements"),
    "folded bytes": (lambda: graph(FILL, ", int64[1] s = {500000000}"), "bytes of constants"),
    "computed tensor": (lambda: graph("y = Tile(x, s)", ", int64[1] s = {9999999999}"), "elements"),
    "nodes": (many_nodes, "500,001 nodes"),
    "nesting": (lambda: graph(nested(17, branch)), "17 levels"),
    "recursion": (lambda: calls(1, 1, "b = local.F0(a)"), "recursion"),
    "inlining": (lambda: calls(12, 9), "nodes; the limit"),
    "steps": (lambda: graph(nested(1, loop), ", int64 n = {1000000000}"), "steps; the limit"),
    "endless loop": (lambda: graph(nested(1, lambda *a: loop(*a, '""'))), "steps; the limit"),
    "nested loops": (lambda: graph(nested(3, loop), ", int64 n = {1000}"), "nodes; the limit"),
    "cycle": (lambda: graph("a = Add(x, y)  y = Relu(a)"), "is on a cycle"),
    "cycle in a branch": (lambda: graph(branch("y", "t", "t = Relu(y)")), "is on a cycle"),
    "undefined": (lambda: graph("y = Add(x, ghost)"), "'ghost', which nothing defines"),
    "defined twice": (lambda: graph("y = Relu(x)  y = Neg(x)"), "'y' is defined twice"),
    "no output": (lambda: graph("z = Relu(x)"), "computes none of its outputs"),
    "file size": (None, "2,147,483,648 bytes"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("limit") / "m.onnx" for _ in CASES]
    for path, (build, _) in zip(paths, CASES.values(), strict=True):
        path.write_bytes(build().SerializeToString() if build else b"")
        if build is None:
            os.truncate(path, 2**31)
    child = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    assert child.returncode == 0, child.stdout + child.stderr
    return dict(zip(CASES, map(json.loads, child.stdout.splitlines()), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_refused(refusals, case):
    assert CASES[case][1] in refusals[case]


@pytest.fixture
def split(tmp_path):
    """A model with external data, and a copy of the data outside its folder."""
    path = tmp_path / "model" / "m.onnx"
    proto = parse("g (float[999] x) => (float[999] y) { y = Add(x, w) }", w=normal(999))
    save_model(load_model(proto), path, external_data=True)
    (tmp_path / "outside").write_bytes(normal(999).tobytes())
    return path


def point_at(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "up/outside", "hard"])
def test_external_data_stays_in_the_folder(split, way):
    outside = split.parent.parent / "outside"
    (split.parent / "link").symlink_to(outside)
    (split.parent / "up").symlink_to(outside.parent)
    if way == "hard":
        (split.parent / "hard").hardlink_to(outside)
    point_at(split, location={"relative": "../outside", "absolute": outside}.get(way, way))
    with pytest.raises(ModelError, match="outside the model's folder"):
        load_model(split)


@pytest.mark.parametrize(
    "entries", [{"offset": 8}, {"offset": -8}, {"offset": "x"}, {"length": 8}, {"location": "no"}]
)
def test_external_data_must_be_all_there(split, entries):
    point_at(split, **entries)
    with pytest.raises(ModelError, match=r"damaged|not a file"):
        load_model(split)


def test_a_proto_has_no_folder_to_read_from(split):
    with pytest.raises(ModelError, match="Pass the model's path"):
        load_model(onnx.load(split, load_external_data=False))


def hub_cache(split, shared):
    """The model as Hugging Face stores it: links to its own blobs, and on to shared ones."""
    cache = split.parents[1] / "hub"
    blobs, snapshot = (cache / "models--a--b" / x for x in ("blobs", "snapshots/main"))
    for number, file in enumerate(sorted(split.parent.iterdir())):
        blob = cache / "blobs" / f"0{number}" / "hash" if number in shared else blobs / str(number)
        for folder in (blobs, snapshot, blob.parent):
            folder.mkdir(parents=True, exist_ok=True)
        file.rename(blob)
        if number in shared:
            (blobs / str(number)).symlink_to(blob)
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    return snapshot / split.name


@pytest.mark.parametrize("shared", [[], [1], [0, 1]])
def test_a_model_in_the_hugging_face_cache_is_read_and_saved(split, shared, tmp_path):
    save_model(load_model(hub_cache(split, shared)), tmp_path / "copy.onnx", external_data=True)
    (weights,) = onnx.load(tmp_path / "copy.onnx").graph.initializer
    assert weights.raw_data == normal(999).tobytes()


@pytest.mark.parametrize("link", ["snapshots/main/m.onnx_data", "blobs/1", "../blobs"])
def test_no_link_leads_out_of_the_hugging_face_cache(split, link, tmp_path):
    model = hub_cache(split, [1])
    place = model.parents[2] / link
    place.rename(tmp_path / "private")
    place.symlink_to(tmp_path / ("private" if link == "../blobs" else "outside"))
    with pytest.raises(ModelError, match="outside the model's folder"):
        load_model(model)
