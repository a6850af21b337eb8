"""Operators by the part they play in regions and in Q/DQ placement."""

PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
AVERAGE_POOLS = frozenset({"AveragePool", "GlobalAveragePool"})
HEAVY = PRODUCTS | AVERAGE_POOLS | {"MaxPool", "GlobalMaxPool", "Resize"}
QUANTIZABLE = HEAVY | {"Add", "Sum", "Mul", "Relu"}

BOOLEAN = frozenset({"Not", "And", "Or", "Xor"})
BITWISE = frozenset({"BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift"})
VALUE_CHECK = frozenset({"IsNaN", "IsInf", "Sign", "Abs"})
COMPARISON = frozenset({"Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual"})
CONDITIONAL = frozenset({"Where"})
AGGREGATION = frozenset({"All", "Any"})
SET = frozenset({"Unique", "NonZero"})
REDUCTION = frozenset({"ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd", "ReduceSum", "TopK"})
COPY = frozenset(
    {"Flatten", "Transpose", "Concat", "Split", "Squeeze", "Expand", "Reshape", "Tile", "Slice"}
    | {"Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"}
    | {"OneHot", "ReverseSequence"}
)
OTHER = frozenset(
    {"Unsqueeze", "Compress", "Pad", "Cast", "Ceil", "Clip", "Identity", "Range", "Shape"}
)

NEVER_QUANTIZED = frozenset().union(
    BOOLEAN, BITWISE, VALUE_CHECK, COMPARISON, CONDITIONAL, AGGREGATION, SET, REDUCTION, COPY, OTHER
)
"""The operators whose inputs never get Q/DQ."""

SYMMETRIC = frozenset(
    {"Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum", "Mean"}
    | {"BitwiseAnd", "BitwiseOr", "BitwiseXor"}
)
"""The operators whose operands may come in any order."""
