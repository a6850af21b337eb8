"""Graph surgeries that prepare a model for a deep learning accelerator (DLA)."""
