"""Text as integers. Tensors of strings that meet in a node number their words alike."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from jst.quantize.real import UnsupportedError
from jst.tensors import Array, Ints

_LISTS = (
    "classlabels_strings",
    "classes_strings",
    "cats_strings",
    "keys_strings",
    "values_strings",
)
_TENSORS = ("keys_tensor", "values_tensor", "default_tensor")
_ENCODERS = ("LabelEncoder", "CategoryMapper")
UNUSED = "_Unused"
"""What ONNX's encoders give for an unknown key, unless they say otherwise."""


class Vocabulary:
    """The words that a graph mentions. An input's other words all get the number after the last."""

    def __init__(self, graph: ir.Graph) -> None:
        self._groups: dict[ir.Value | None, list[ir.Value]] = {}
        mentions: dict[ir.Value, list[str]] = {}
        for node in graph:
            tensors = [x for x in (*node.inputs, *node.outputs) if x and is_string(x)]
            group = list({y: None for x in tensors for y in self._groups.get(x, [x])})
            self._groups.update(dict.fromkeys(group, group))
            if tensors:
                mentions.setdefault(tensors[0], []).extend(_mentioned(node))
        for tensor in graph.outputs:
            mentions.setdefault(tensor, []).extend(_held(tensor.const_value))
        self._mentions = mentions

    def words(self, tensor: ir.Value | None) -> tuple[str, ...]:
        """A tensor's words, in the order of their numbers. There is at least one."""
        group = self._groups.get(tensor, [tensor])
        found = (word for x, words in self._mentions.items() if x in group for word in words)
        return tuple(dict.fromkeys(found)) or ("",)

    def codes(self, tensor: ir.Value | None, words: Array) -> Ints:
        """The numbers that these words have in that tensor."""
        if tensor is None or not is_string(tensor):
            raise UnsupportedError("it lists strings for a tensor that is not known to hold any")
        numbers = {word: code for code, word in enumerate(self.words(tensor))}
        return np.array([numbers[_text(word)] for word in words.flat], np.int64).reshape(
            words.shape
        )


def is_string(tensor: ir.Value) -> bool:
    """Whether this is a tensor of strings."""
    return isinstance(tensor.type, ir.TensorType) and tensor.dtype == ir.DataType.STRING


def _mentioned(node: ir.Node) -> Iterator[str]:
    attributes = node.attributes
    for name in _LISTS:
        yield from attributes.get_strings(name, ())
    if node.op_type in _ENCODERS and is_string(node.outputs[0]):
        yield attributes.get_string("default_string", UNUSED)
    constants = [x.const_value for x in node.inputs if x is not None]
    for tensor in (*constants, *map(attributes.get_tensor, _TENSORS)):
        yield from _held(tensor)


def _held(tensor: ir.TensorProtocol | None) -> Iterator[str]:
    if tensor is not None and tensor.dtype == ir.DataType.STRING:
        yield from map(_text, tensor.numpy().flat)


def _text(word: str | bytes) -> str:
    return word.decode() if isinstance(word, bytes) else str(word)
