"""Rewriting a sanitised model so that the chosen nodes compute in the low type."""

from collections.abc import Collection, Mapping

import onnx_ir as ir

from jst.graph.edit import UniqueNames
from jst.graph.io import load_model
from jst.graph.nodes import is_op, required_input, subgraphs, use_count
from jst.graph.passes.base import run_passes
from jst.graph.passes.casts import CleanCasts
from jst.graph.passes.cleanup import RemoveDeadCode
from jst.graph.passes.shapes import InferShapes
from jst.tools.autocast import slots
from jst.tools.autocast.options import AutocastOptions
from jst.tools.autocast.slots import FLOATS, FP32, LOW_TYPES
from jst.tools.autocast.supply import Supplier
from jst.tools.autocast.weights import WeightRounder

_Ports = Mapping[str | None, ir.Value]

# A Cast before these would only lose precision or time.
_TAKE_ANY_TYPE = ("Cast", "Shape", "Size")


def convert(
    sanitised: ir.Model,
    low_nodes: Collection[str],
    original: ir.Model,
    options: AutocastOptions,
    *,
    quiet: bool = False,
) -> ir.Model:
    """A copy with `low_nodes` low, the other nodes FP32, and the ports of the `original`."""
    model = load_model(sanitised)
    ports = {value.name: value for value in (*original.graph.inputs, *original.graph.outputs)}
    _Converter(model, set(low_nodes), options, WeightRounder(quiet=quiet)).run(ports)
    return model


class _Converter:
    """Plans every type on the untouched model, then rewires it in one walk."""

    def __init__(
        self, model: ir.Model, low_nodes: set[str], options: AutocastOptions, rounder: WeightRounder
    ) -> None:
        self._model, self._options, self._rounder = model, options, rounder
        self._low = LOW_TYPES[options.low_precision_type]
        self._supplier = Supplier(rounder, options.init_conversion_max_bytes)
        self._low_nodes = {node for node in model.graph.all_nodes() if node.name in low_nodes}
        self._needs = {node: self._needs_of(node) for node in model.graph.all_nodes()}
        self._results = {
            graph: [value.dtype if _is_float(value) else None for value in graph.outputs]
            for graph in model.graphs()
        }
        self._bypassed = {node for node in self._needs if _is_bypassable(node)}
        self._sources: dict[ir.Value, ir.Value] = {}
        self._shapes = InferShapes()
        self._shapes.begin(model)

    def run(self, declared: _Ports) -> None:
        graph = self._model.graph
        self._results[graph] = [self._boundary(value, declared) for value in graph.outputs]
        for value, dtype in [(value, self._boundary(value, declared)) for value in graph.inputs]:
            value.type = value.type if dtype is None else ir.TensorType(dtype)
        self._visit(graph)
        for value in graph.outputs:
            if (shape := declared[value.name].shape) is not None:
                value.shape = shape
        run_passes(self._model, [RemoveDeadCode(), UniqueNames(), CleanCasts()])
        self._supplier.adopt_names()
        UniqueNames()(self._model)

    def _needs_of(self, node: ir.Node) -> dict[int, ir.DataType]:
        if is_op(node, *_TAKE_ANY_TYPE):
            return {}
        target = self._low if node in self._low_nodes else FP32
        blocked = self._options.fp32_inputs.get(node.op_type, ())
        return slots.input_types(node, self._model, target, blocked)

    def _boundary(self, value: ir.Value, declared: _Ports) -> ir.DataType | None:
        if not _is_float(value):
            return None
        if self._options.keep_io_types:
            return declared[value.name].dtype or value.dtype
        return self._low if value.dtype == FP32 else value.dtype

    def _visit(self, graph: ir.Graph) -> None:
        for node in list(graph):
            self._rewire(node, graph)
            for body in subgraphs(node):
                self._visit(body)
        for index, dtype in enumerate(self._results[graph]):
            if dtype is not None:
                self._deliver(graph, index, dtype)

    def _rewire(self, node: ir.Node, graph: ir.Graph) -> None:
        needs = self._needs[node]
        for index, value in enumerate(node.inputs):
            if value is not None:
                source = self._sources.get(value, value)
                if index in needs:
                    source = self._supplier.supply(source, needs[index], graph, node)
                if source is not value:
                    node.replace_input_with(index, source)
        if node in self._bypassed:
            self._sources[node.outputs[0]] = required_input(node, 0)
        elif is_op(node, "Cast", "ConstantOfShape"):
            self._retarget_if_all_agree(node)
        elif needs and not slots.retype_outputs(node, self._model):
            self._shapes.attempt(node)

    def _retarget_if_all_agree(self, node: ir.Node) -> None:
        """Let a low node that makes floats out of nothing, or of integers, make them low."""
        value = node.outputs[0]
        if node not in self._low_nodes or value.dtype != FP32 or value.is_graph_output():
            return
        if any(self._needs.get(use.node, {}).get(use.idx) != self._low for use in value.uses()):
            return
        if is_op(node, "Cast"):
            node.attributes.add(ir.AttrInt64("to", int(self._low)))
        else:
            fill = node.attributes.get_tensor("value") or ir.tensor([0.0], FP32)
            low_fill = self._rounder.convert(fill, self._low, node.name or "")
            node.attributes.add(ir.AttrTensor("value", low_fill))
        value.type = ir.TensorType(self._low)

    def _deliver(self, graph: ir.Graph, index: int, dtype: ir.DataType) -> None:
        """Make a graph's output `dtype`, under its own name."""
        value = graph.outputs[index]
        cast = value.producer()
        if cast is not None and value.graph is graph and self._may_retarget(cast):
            cast.attributes.add(ir.AttrInt64("to", int(dtype)))
            value.type = ir.TensorType(dtype)
            return
        result = self._supplier.supply(value, dtype, graph, None)
        if result is value:
            return
        if graph is self._model.graph and not result.is_graph_output():
            name, value.name = value.name, f"{value.name}/inner"
            result.name = name
        graph.outputs[index] = result

    def _may_retarget(self, node: ir.Node) -> bool:
        """Whether a node is a Cast whose result only the graph's output reads."""
        value = node.outputs[0]
        is_wide = node in self._bypassed or value.dtype == FP32
        return is_op(node, "Cast") and is_wide and use_count(value) == 1


def _is_float(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype in FLOATS


def _is_bypassable(node: ir.Node) -> bool:
    """Whether a node is a Cast between floats, left by an exporter or an earlier conversion."""
    if not is_op(node, "Cast") or node.outputs[0].dtype not in (FP32, ir.DataType.FLOAT16):
        return False
    source = required_input(node, 0)
    return source.dtype in FLOATS and not source.is_initializer()
