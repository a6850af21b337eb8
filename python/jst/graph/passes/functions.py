"""Calls replaced by bodies: a model's own functions, and those that define ONNX operators."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx
import onnx_ir as ir

from jst.graph.edit import Builder
from jst.graph.nodes import schema_of, subgraphs
from jst.graph.passes.base import LeftAlone, NodePass
from jst.graph.passes.opset_changes import changes_between, convert
from jst.graph.passes.shapes import signature
from jst.graph.splice import splice


class InlineFunctions(NodePass):
    """Inline local functions. `onnx_ir`'s pass has no size limit, and refuses older opsets."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        result = super().call(model)
        if not any(node.op_identifier() in model.functions for node in model.graph.all_nodes()):
            model.functions.clear()
        return result

    def rewrite(self, node: ir.Node) -> bool:
        function = self.model.functions.get(node.op_identifier())
        if function is not None:
            _inline(node, function, function.attributes, self.model)
        return function is not None


class ExpandOperators(NodePass):
    """Replace the nodes for which `wanted` holds with ONNX's own function body, if there is one."""

    def __init__(self, wanted: Callable[[ir.Node], bool]) -> None:
        self.wanted = wanted

    def rewrite(self, node: ir.Node) -> bool:
        schema = schema_of(node, self.model)
        if schema is None or any(value and value.type is None for value in node.inputs):
            return False
        has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        if not has_body or not self.wanted(node):
            return False
        body = _schema_body(node, schema, self.model.opset_imports[node.domain])
        if not body:
            return False
        defaults = {
            name: ir.serde.deserialize_attribute(attribute.default_value)
            for name, attribute in schema.attributes.items()
            if attribute.default_value.type
        }
        proto = onnx.FunctionProto.FromString(body)
        _omit_uncomputed_outputs(proto)
        _inline(node, ir.serde.deserialize_function(proto), defaults, self.model)
        return True


def _schema_body(node: ir.Node, schema: Any, opset: int) -> bytes:
    if fixed := [version for version in schema.function_opset_versions if version <= opset]:
        return bytes(schema.get_function_with_opset_version(max(fixed)))
    versions = [v for v in schema.context_dependent_function_opset_versions if v <= opset]
    if not versions:
        return b""
    proto, types = signature(node)
    encoded = [types.get(name, onnx.TypeProto()).SerializeToString() for name in proto.input]
    build = schema.get_context_dependent_function_with_opset_version
    return bytes(build(max(versions), proto.SerializeToString(), encoded))


def _omit_uncomputed_outputs(function: onnx.FunctionProto) -> None:
    """A body built for one node lists optional outputs that it skips; make them absent inputs."""
    computed = {name for node in function.node for name in node.output}
    function.input.extend(name for name in function.output if name not in computed)


def _inline(
    node: ir.Node, function: ir.Function, defaults: Mapping[str, ir.Attr], model: ir.Model
) -> None:
    for domain, version in function.opset_imports.items():
        model.opset_imports.setdefault(domain, version)
    own = model.opset_imports.get("", 0)
    written = function.opset_imports.get("", own)
    for inner in function.all_nodes():
        if inner.domain == "" and changes_between(inner.op_type, own, written):
            raise LeftAlone(f"its body has {inner.op_type} of opset {written}, newer than {own}")
    builder = Builder(node)
    builder.replace(*splice(builder, function.graph, node.inputs, {**defaults, **node.attributes}))
    for added in builder.nodes if written < own else ():
        for inner in (*(each for body in subgraphs(added) for each in body.all_nodes()), added):
            convert(inner, written, own)
