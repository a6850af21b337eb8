"""From the real graph to the int64 graph: scales, widths, ranges and tables."""
