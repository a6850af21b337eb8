"""Cutting a circuit into slices that each fit in memory, linked by salted digests.

`tiles` splits layers into pieces, `order` lines those up with the chunks of the statement, `cuts`
chooses where slices end, and `assemble` writes each slice. `slicer` drives them.
"""
