"""Saving and loading the int64 model as an ONNX file."""

import onnx

from jst.errors import JstError
from jst.files import StrPath
from jst.int64 import container
from jst.int64.graph import Graph
from jst.int64.reader import read
from jst.int64.writer import write


def to_proto(graph: Graph) -> onnx.ModelProto:
    """The ONNX model of `graph`, with all its arrays inside."""
    return container.pack(write(graph))


def save_graph(graph: Graph, path: StrPath) -> None:
    """Write `graph` atomically. Past 2 GiB, the weights go to `<path>.data`."""
    container.save(write(graph), path)


def load_graph(path: StrPath) -> Graph:
    """The graph in an int64 file, proved again not to wrap.

    Raises ModelError for a missing file or a float model, FormatError for a damaged or newer one.
    """
    contents = container.load(path)
    try:
        return read(contents)
    except ValueError as error:
        raise container.damaged(path, str(error)) from error


def is_int64_model(path: StrPath) -> bool:
    """Tell whether the file claims to be an int64 model. An unreadable one does not."""
    try:
        return container.is_ours(container.parse(path))
    except JstError:
        return False
