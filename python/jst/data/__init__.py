"""Samples in, outputs out, and the statistics gathered between them."""
