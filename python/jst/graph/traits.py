"""ONNX operators by what they do. Every tool that sorts operators asks this table."""


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


UNARY = _ops("""Abs Acos Acosh Asin Asinh Atan Atanh Binarizer BitwiseNot Cast Ceil Celu Clip Cos
    Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not
    Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu""")
"""Each result depends on one element of the first input; any other input is a scalar."""
COMPARISONS = _ops("Equal Greater GreaterOrEqual Less LessOrEqual")
LOGICAL = _ops("And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
SYMMETRIC = LOGICAL | _ops("Add Equal Max Mean Min Mul Sum")
"""The operands may come in any order."""
BROADCASTING = SYMMETRIC | COMPARISONS | _ops("BitShift Div Mod Pow PRelu Sub Where")
ELEMENTWISE = UNARY | BROADCASTING

RESHAPES = _ops("Flatten Reshape Squeeze Unsqueeze")
VIEWS = RESHAPES | {"Identity"}
"""They change a shape and nothing else."""
MOVES = VIEWS | _ops("Expand Gather GatherElements Slice Split Tile Transpose")
"""Every result is an element of the first input."""

PRODUCTS = _ops("Conv ConvTranspose Gemm MatMul")
AVERAGE_POOLS = _ops("AveragePool GlobalAveragePool")
MAX_POOLS = _ops("GlobalMaxPool MaxPool")
REDUCTIONS = _ops("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare""")

HEAVY = PRODUCTS | AVERAGE_POOLS | MAX_POOLS | {"Resize"}
"""Regions form around these."""
QUANTIZABLE = HEAVY | _ops("Add Mul Relu Sum")
NEVER_QUANTIZED = (MOVES | COMPARISONS | LOGICAL) | _ops("""Abs BitShift Cast Ceil Clip Compress
    Concat GatherND IsInf IsNaN NonZero Not OneHot Pad Range ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReverseSequence Scatter ScatterElements ScatterND Shape Sign TopK Unique
    Where""")
"""Their inputs never get Q/DQ. Tuning caches depend on this set, and on `SYMMETRIC`."""
