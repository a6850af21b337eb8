"""Proof backends. They implement the statements and know no neural network."""
