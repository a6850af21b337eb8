"""Gadgets: for each int64 primitive, constraints that allow its result and no other."""

from jst.circuit.gadgets import algebra, division, maximum, tables
from jst.circuit.gadgets.registry import GADGETS

__all__ = ["GADGETS", "algebra", "division", "maximum", "tables"]
