"""Samples in, and the statistics gathered on them.

`samples` gives each file to the reader of its format: `arrays`, `images`, `records` or `sheets`.
A reader yields arrays or a table. `tables` gives each input its columns, `cells` makes numbers and
words of them, `shapes` cuts arrays into samples, and `values` gives those the inputs' types.
"""
