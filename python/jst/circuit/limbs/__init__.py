"""Values that are too wide for a narrow field, as sums of limbs that fit.

`rewrite` turns a graph into one of the same primitives in which every tensor fits, so gadgets and
slices need not know. `arithmetic` has the sums, products and carries, and `division` the quotient.
Every bound that a limb relies on is derived or asserted in that graph.
"""
