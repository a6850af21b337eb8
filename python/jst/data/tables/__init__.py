"""Tables with a sample in each row, whatever file or object they came from.

`grid` finds the table in a sheet of cells, `columns` gives each input its columns, and `cells`
turns those into arrays.
"""
