"""One search over regions and patterns, for the fewest constraints or the lowest latency."""
