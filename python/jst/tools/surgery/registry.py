"""Every surgery by name. The pipeline is the first table, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from jst import progress
from jst.errors import JstError
from jst.graph.normalize import normalize
from jst.graph.passes import cleanup
from jst.graph.passes.base import Sweep, run_passes
from jst.graph.passes.casts import CleanCasts
from jst.graph.passes.control_flow import InlineBranches
from jst.graph.passes.fold import FoldConstants
from jst.graph.passes.inputs import FixInputShapes
from jst.graph.passes.opset import UpgradeOpset
from jst.graph.passes.shapes import InferShapes
from jst.tools.surgery import floats, four_d
from jst.tools.surgery.idioms import DecomposeLstm, Reshape5dTo4d, TopKToGather
from jst.tools.surgery.matmul import matmul_to_conv
from jst.tools.surgery.options import SurgeryOptions
from jst.tools.surgery.qdq import FoldDequantize, RemoveQdq, qdq_to_4d

PIPELINE = "make-dla-compatible"
OPSET = 13

Passes = Sequence[ir.passes.PassBase]


@dataclass(frozen=True)
class Surgery:
    """A named transform of a model in memory."""

    name: str
    summary: str
    passes: Callable[[SurgeryOptions], Passes]
    writes_operators: bool = True
    """Whether it needs the opset raised to the one that the transforms write."""

    def __call__(self, model: ir.Model, options: SurgeryOptions) -> ir.Model:
        """Change `model` in place, with no check of the result."""
        is_pipeline = self.name == PIPELINE
        normalize(model, flatten=is_pipeline)
        if is_pipeline or options.input_shapes:
            FixInputShapes(options.input_shapes)(model)
        if self.writes_operators:
            UpgradeOpset(OPSET)(model)
        if not is_pipeline:
            return run_passes(model, [InferShapes(), *self.passes(options)])
        with progress.stage("Folding shapes"):
            run_passes(model, self.passes(options))
        for step in STEPS:
            with progress.stage(step.name):
                run_passes(model, step.passes(options))
        return CleanCasts()(model).model


def _just(*passes: Callable[[], ir.passes.PassBase]) -> Callable[[SurgeryOptions], Passes]:
    return lambda _: [make() for make in passes]


def _fold(_: SurgeryOptions) -> Passes:
    """What the pipeline does before its steps: exporters hide weights and shapes behind nodes."""
    return [
        Sweep(cleanup.RemoveIdentities(), FoldConstants(), InlineBranches()),
        cleanup.RemoveDeadCode(),
    ]


def _tidy(_: SurgeryOptions) -> Passes:
    return [
        Sweep(
            cleanup.RemoveIdentities(), FoldConstants(), CleanCasts(), cleanup.CollapseReshapes()
        ),
        cleanup.RemoveDeadCode(),
        four_d.tidy_boundary(),
        four_d.inner_squeeze_to_reshape(),
    ]


STEPS = (
    Surgery("remove_qdq", "Bypass 16-bit Q→DQ pairs.", lambda x: [RemoveQdq(x)]),
    Surgery(
        "constants_to_initializers",
        "Store Constant nodes as initializers.",
        _just(cleanup.ConstantsToInitializers),
        writes_operators=False,
    ),
    Surgery(
        "cast_to_fp32",
        "Retarget Casts to FP32 where no value changes.",
        _just(floats.cast_to_float),
    ),
    Surgery("remove_deqlin", "Store dequantized constants as floats.", _just(FoldDequantize)),
    Surgery("5d_reshape_to_4d", "Split 5D Reduce and Transpose into 4D.", _just(Reshape5dTo4d)),
    Surgery("matmul_to_conv", "Turn MatMul and Gemm into 1×1 Conv.", _just(matmul_to_conv)),
    Surgery("instancenorm", "Normalise [N,C,D] as [N,C,D,1].", _just(four_d.instance_norm_to_4d)),
    Surgery(
        "where", "Turn Where with a zero branch into a product.", lambda x: [floats.WhereToMul(x)]
    ),
    Surgery("not", "Turn Cast→Not into 1 − Clip.", _just(floats.not_to_sub)),
    Surgery("greater", "Compare in FP32.", _just(floats.greater_in_float)),
    Surgery("topk", "Turn TopK→Tile→GatherElements into 4D TopK, Gather.", _just(TopKToGather)),
    Surgery("handle_qdq", "Run Q and DQ in rank 4.", _just(qdq_to_4d)),
    Surgery("convert_ops_to_4d", "Run the other operators in rank 4.", _just(four_d.OpsTo4d)),
    Surgery("decompose_lstm", "Unroll LSTM into Conv and elementwise nodes.", _just(DecomposeLstm)),
    Surgery("graph_cleanup", "Collapse reshapes and Casts, fold constants, prune.", _tidy),
    Surgery(
        "unsqueeze", "Cast to FP32 after an integer Unsqueeze.", _just(floats.float_after_unsqueeze)
    ),
)

_EXTRAS = (
    Surgery(
        "squeeze_unsqueeze_to_reshape",
        "Turn Squeeze→Unsqueeze into one Reshape.",
        _just(four_d.squeeze_pair_to_reshape),
    ),
    Surgery(
        "remove_intermediary_squeeze",
        "Turn inner Squeeze and Unsqueeze into Reshape.",
        _just(four_d.inner_squeeze_to_reshape),
    ),
    Surgery(
        "remove_reshape_chains",
        "Collapse each chain of reshapes with static ends.",
        _just(cleanup.CollapseReshapes, cleanup.RemoveDeadCode),
    ),
    Surgery(
        "remove_unused_initializers",
        "Drop the initializers and nodes that no output needs.",
        _just(cleanup.RemoveDeadCode),
        writes_operators=False,
    ),
)


SURGERIES = {
    surgery.name: surgery
    for surgery in (
        Surgery(PIPELINE, "Run the next sixteen in order, on static shapes.", _fold),
        *STEPS,
        *_EXTRAS,
    )
}


def find_surgery(name: str) -> Surgery:
    """The surgery of this name, in which `-` and `_` are the same."""
    for known, surgery in SURGERIES.items():
        if known.replace("-", "_") == name.replace("-", "_"):
            return surgery
    raise JstError(f"There is no surgery called '{name}'.", f"Choose from {', '.join(SURGERIES)}.")
