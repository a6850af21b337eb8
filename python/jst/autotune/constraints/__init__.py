"""The objective that chooses bit widths and rescale points for the cheapest proof."""
