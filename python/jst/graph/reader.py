"""From a parsed file to an `ir.Model`, refusing what is damaged or past the limits."""

import graphlib
import math
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import Message
from onnx import numpy_helper

from jst.errors import ModelError
from jst.graph import limits

DATA_FILES = "jst.data_files"
"""The key in a graph's `meta` of the files that its tensors came from, even if read in at once."""

_Body = onnx.GraphProto | onnx.FunctionProto
_Parts = dict[type, list[Any]]

EXTERNAL_FROM_BYTES = 1024
_COPY_IT = "Copy the data file itself into the model's folder."


def read_proto(proto: onnx.ModelProto, file: Path | None) -> ir.Model:
    """Take over `proto`, which was parsed from `file`."""
    try:
        _check_size(proto)
        parts: _Parts = defaultdict(list)
        _collect(proto, parts)
        data_files = _check_tensors(proto, parts, file)
        _normalize(parts)
        _check_opset(proto)
        _sort(proto.graph, ChainMap(), top=True)
        for function in proto.functions:
            _sort(function, ChainMap())
        model = ir.serde.deserialize_model(proto)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (ValueError, TypeError, LookupError, RuntimeError, AssertionError) as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise ModelError(
            f"The model is damaged: {str(cause).rstrip('.') or 'a field has the wrong type'}.",
            "Export the model again.",
        ) from error
    model.graph.meta[DATA_FILES] = data_files
    return model


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _check_size(proto: onnx.ModelProto) -> None:
    """Limit the nesting and the number of nodes, as they will be with functions inlined."""
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    sizes: dict[tuple[object, int], int] = {}

    def size(body: _Body, depth: int) -> int:
        limits.NESTING.check(depth, "The model has recursion, or at least")
        total = len(body.node)
        limits.NODES.check(total, "The model has")
        for node in body.node:
            total += sum(size(graph, depth + 1) for graph in _subgraphs(node))
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                if (key, depth) not in sizes:
                    sizes[key, depth] = size(functions[key], depth + 1)
                total += sizes[key, depth]
        return total

    limits.NODES.check(size(proto.graph, 0), "With its functions and subgraphs, the model has")


def _check_opset(proto: onnx.ModelProto) -> None:
    """The opset follows the graph in a file, so one that is cut there still parses."""
    standard = any(node.domain in ("", "ai.onnx") for node in proto.graph.node)
    if standard and all(opset.domain for opset in proto.opset_import):
        raise ValueError("it names no opset")


def _collect(message: Message, parts: _Parts) -> None:
    """Gather all messages by type. Protobuf hands over text that is not UTF-8 as bytes."""
    parts[type(message)].append(message)
    for field, content in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for child in content if field.is_repeated else [content]:
                _collect(child, parts)
        elif field.type == field.TYPE_STRING and bytes in map(
            type, content if field.is_repeated else [content]
        ):
            raise ValueError(f"the {field.name} of a {type(message).__name__} is not text")


def _check_tensors(proto: onnx.ModelProto, parts: _Parts, file: Path | None) -> set[str]:
    """Check each tensor, and return the files of their external data."""
    data_files = set()
    weights = {id(tensor): tensor for tensor in proto.graph.initializer}
    for tensor in parts[onnx.TensorProto]:
        data_file = _data_file(tensor, file)
        _check_tensor(tensor, data_file, inline=id(tensor) not in weights)
        data_files.add(data_file)
    sparse_size = sum(math.prod(map(abs, tensor.dims)) for tensor in parts[onnx.SparseTensorProto])
    limits.ELEMENTS.check(sparse_size, "The model's sparse tensors have")
    stored = {tensor.name for tensor in weights.values()}
    for info in proto.graph.input:
        dims = [max(dim.dim_value, 1) for dim in info.type.tensor_type.shape.dim]
        limits.RANK.check(len(dims), f"Input '{info.name}' has")
        if info.name not in stored:
            limits.ELEMENTS.check(math.prod(dims), f"Input '{info.name}' has")
            if not info.name or not info.type.WhichOneof("value"):
                raise ValueError(f"input '{info.name}' has no name or no type")
    return {str(each) for each in data_files if each}


def _normalize(parts: _Parts) -> None:
    """Spell each thing the one way that `onnx_ir` and the passes know."""
    for graph in parts[onnx.GraphProto]:
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")
    for attribute in parts[onnx.AttributeProto]:
        if attribute.name == "sparse_value" and attribute.HasField("sparse_tensor"):
            attribute.CopyFrom(onnx.helper.make_attribute("value", _dense(attribute.sparse_tensor)))
        if not attribute.type and not attribute.ref_attr_name:
            raise ValueError(f"attribute '{attribute.name}' has no type")
    for dim in parts[onnx.TensorShapeProto.Dimension]:
        if dim.dim_value < 0:
            dim.ClearField("dim_value")
    for opset in parts[onnx.OperatorSetIdProto]:
        opset.domain = "" if opset.domain == "ai.onnx" else opset.domain
        if not 0 <= opset.version < 2**31:
            raise ValueError(f"{opset.version} is not an opset")
    for info in parts[onnx.ValueInfoProto]:
        if info.type.HasField("map_type") or info.type.sequence_type.elem_type.HasField("map_type"):
            info.ClearField("type")


def _sort(body: _Body, outer: ChainMap[str, int], *, top: bool = False) -> set[str]:
    """Put the nodes in order, and return the names that they read from the graphs around."""
    scope = outer.new_child(_definitions(body))
    own, free = scope.maps[0], set()
    sources: dict[int, list[int]] = {}
    for index, node in enumerate(body.node):
        names = {name for name in node.input if name}.union(
            *(_sort(g, scope) for g in _subgraphs(node))
        )
        sources[index] = sorted(own[name] for name in names if own.get(name, -1) >= 0)
        for name in sorted(names.difference(own)):
            if name not in outer:
                raise ValueError(f"{_describe(node)} reads '{name}', which nothing defines")
            free.add(name)
    outputs = [out if isinstance(out, str) else out.name for out in body.output]
    if not top and (missing := [name for name in outputs if name not in own]):
        raise ValueError(f"nothing in '{body.name}' computes its output '{missing[0]}'")
    if any(source >= index for index, found in sources.items() for source in found):
        try:
            nodes = [body.node[i] for i in graphlib.TopologicalSorter(sources).static_order()]
        except graphlib.CycleError as error:
            raise ValueError(f"{_describe(body.node[error.args[1][0]])} is on a cycle") from None
        del body.node[:]
        body.node.extend(nodes)
    return free


def _definitions(body: _Body) -> dict[str, int]:
    """The index of the node that defines each name; -1 for inputs and initializers."""
    inputs = [each if isinstance(each, str) else each.name for each in body.input]
    weights = [t.name for t in body.initializer] if isinstance(body, onnx.GraphProto) else []
    if len(set(inputs)) < len(inputs) or len(set(weights) - {""}) < len(weights):
        raise ValueError("two inputs or two initializers share a name, or one has none")
    defined = dict.fromkeys(inputs + weights, -1)
    for index, node in enumerate(body.node):
        for name in filter(None, node.output):
            if name in defined:
                raise ValueError(f"tensor '{name}' is defined twice")
            defined[name] = index
    return defined


def _describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node '{node.name or ', '.join(node.output)}'"


def _check_tensor(tensor: onnx.TensorProto, data_file: Path | None, *, inline: bool) -> None:
    """Refuse a tensor whose data is not what it declares; read it in if small, or `inline`."""
    limits.RANK.check(len(tensor.dims), f"Tensor '{tensor.name}' has")
    dtype, size = ir.DataType(tensor.data_type), math.prod(tensor.dims)
    if dtype == ir.DataType.UNDEFINED or any(dim < 0 for dim in tensor.dims):
        raise ValueError(f"tensor '{tensor.name}' has no valid type and shape")
    if size == 0:
        limits.ELEMENTS.check(math.prod(filter(None, tensor.dims)), f"'{tensor.name}' spans")
    needed = size if dtype == ir.DataType.STRING else (size * dtype.bitwidth + 7) // 8
    if dtype == ir.DataType.STRING:
        found = len(tensor.string_data)
    elif data_file is not None:
        found = _check_external(tensor, data_file, needed, inline or needed < EXTERNAL_FROM_BYTES)
    elif tensor.HasField("raw_data"):
        found = len(tensor.raw_data)
    elif getattr(tensor, onnx.helper.tensor_dtype_to_field(dtype)):
        found = len(ir.serde.TensorProtoTensor(tensor).tobytes())
    else:
        found = 0
    if found != needed:
        raise ValueError(
            f"tensor '{tensor.name}' of shape {list(tensor.dims)} needs {needed:,} bytes "
            f"and has {found:,}"
        )


def _check_external(tensor: onnx.TensorProto, path: Path, needed: int, read: bool) -> int:
    """The number of bytes that an external tensor has."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or needed
    found = max(0, min(length, path.stat().st_size - offset)) if offset >= 0 else 0
    with path.open("rb") as file:
        if read and found == needed:
            file.seek(offset)
            tensor.raw_data = file.read(needed)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return found if length == needed else length


def _data_file(tensor: onnx.TensorProto, model_file: Path | None) -> Path | None:
    """The real path of a tensor's external data, which becomes its location from here on."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    entries = [entry for entry in tensor.external_data if entry.key == "location"]
    location = entries[-1].value if entries else ""
    subject = f"The data of tensor '{tensor.name}' is in '{location}'"
    if model_file is None:
        raise ModelError(f"{subject}, which was not loaded.", "Pass the model's path instead.")
    path = (model_file.parent / location).resolve()
    escapes = Path(location).is_absolute() or ".." in Path(location).parts
    if escapes or not any(map(path.is_relative_to, _data_folders(model_file))):
        raise ModelError(f"{subject}, which leads outside the model's folder.", _COPY_IT)
    if not path.is_file():
        raise ModelError(f"{subject}, which is not a file in {model_file.parent}.", _COPY_IT)
    if path.stat().st_nlink > 1:
        raise ModelError(
            f"{subject}, a hard link that may lead outside the model's folder.", _COPY_IT
        )
    entries[-1].value = str(path)
    return path


def _data_folders(model_file: Path) -> Iterator[Path]:
    """Where a model's data may really lie. Anywhere else, a model could read the user's files.

    A model that is a link gains only the folder that it would have if it were opened where it lies.
    In Hugging Face's cache that is `models--NAME/blobs`, whose entries may in turn be links into
    the `blobs` that all models share.
    """
    yield model_file.parent.resolve()
    if model_file.is_symlink():
        yield model_file.resolve().parent
        blobs = (model_file.parent / model_file.readlink()).parent.resolve()
        if blobs.match("models--*/blobs"):
            yield from (blobs, blobs.parents[1] / "blobs")


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    """The dense form of a sparse tensor, whose indices are flat or coordinates."""
    name, shape = sparse.values.name, tuple(sparse.dims)
    values = numpy_helper.to_array(sparse.values)
    result = np.zeros(shape, values.dtype)
    if values.size:
        indices = numpy_helper.to_array(sparse.indices)
        flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        if flat.shape != values.shape or flat.min() < 0 or flat.max() >= result.size:
            raise ValueError(f"sparse tensor '{name}' has indices that do not fit it")
        result.reshape(-1)[flat] = values
    return numpy_helper.from_array(result, name)
