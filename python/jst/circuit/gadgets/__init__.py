"""Gadgets: for each int64 primitive, constraints that allow its result and no other."""

from jst.circuit.gadgets import algebra, between, division, maximum, tables, winner
from jst.circuit.gadgets.base import GADGETS

__all__ = ["GADGETS", "algebra", "between", "division", "maximum", "tables", "winner"]
