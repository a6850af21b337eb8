"""Proof backends. They implement the instructions and know no neural network."""
