"""Arithmetic."""

from jst.quantize.algebra import concat, relu
from jst.quantize.lowering.registry import lowers
from jst.quantize.real import Value


@lowers("Add", elementwise=True)
def _add(a: Value, b: Value) -> Value:
    return a + b


@lowers("Sub", elementwise=True)
def _sub(a: Value, b: Value) -> Value:
    return a - b


@lowers("Mul", elementwise=True)
def _mul(a: Value, b: Value) -> Value:
    return a * b


@lowers("Relu", elementwise=True)
def _relu(x: Value) -> Value:
    return relu(x)


@lowers("Concat")
def _concat(*parts: Value, axis: int) -> Value:
    return concat(parts, axis)
