"""One module per kind of data file; `jst.data.sources` has the table of suffixes."""
