"""The exporters' idiom for "the rows of the K best scores" as one Gather."""

import onnx_ir as ir

from jst.graph.nodes import made_by, required_input, static_shape
from jst.tools.surgery.layout import Frame
from jst.tools.surgery.rewrite import Results, Rewrite, Writer, integers
from jst.tools.surgery.values import holds


class TopKToGather(Rewrite):
    """TopK([1,N]) → Cast → Reshape → Tile → GatherElements(axis 1) is a Gather on axis 1.

    TopK then runs on [1,N,1,1], and the indices are int32.
    """

    op_types = ("TopK", "GatherElements")

    def begin(self, model: ir.Model) -> None:
        super().begin(model)
        chains = ((node, _selector(node)) for node in model.graph.all_nodes())
        self._gathers = {node: topk for node, topk in chains if topk is not None}
        self._selectors = set(self._gathers.values())
        self._indices: dict[ir.Node, ir.Value] = {}

    def replacement(self, write: Writer, node: ir.Node) -> Results:
        if node in self._gathers:
            return [write.op("Gather", node.inputs[0], self._indices[self._gathers[node]], axis=1)]
        if node not in self._selectors:
            return None
        frame = Frame.trailing(2)
        values, indices = write.like(node, frame.enter(write, required_input(node, 0)), axis=1)
        self._indices[node] = frame.leave(write, write.cast(indices, ir.DataType.INT32), [1])
        return [frame.leave(write, values), frame.leave(write, indices)]


def _selector(gather: ir.Node) -> ir.Node | None:
    """The TopK whose indices pick whole rows in this GatherElements."""
    if gather.domain or gather.op_type != "GatherElements":
        return None
    tile = made_by(gather.inputs[1], "Tile")
    view = tile and made_by(tile.inputs[0], "Reshape", "Unsqueeze")
    if tile is None or view is None:
        return None
    indices = required_input(view, 0)
    if cast := made_by(indices, "Cast"):
        narrowed, indices = indices.dtype, required_input(cast, 0)
        if narrowed is None or not holds(narrowed, indices):
            return None
    topk = made_by(indices, "TopK")
    if topk is None or indices.index() != 1 or topk.attributes.get_int("axis", -1) not in (1, -1):
        return None
    best, data = static_shape(indices), static_shape(gather.inputs[0])
    if best is None or data is None or len(best) != 2 or (best[0], data[0]) != (1, 1):
        return None
    whole_rows = (
        gather.attributes.get_int("axis", 0) in (1, 1 - len(data))
        and static_shape(view.outputs[0]) == (*best, *[1] * (len(data) - 2))
        and integers(tile.inputs[1]) == [1, 1, *data[2:]]
    )
    return topk if whole_rows and len(data) > 1 else None
