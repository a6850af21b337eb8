"""From an ONNX model to an exact int64 model, a circuit and a zero-knowledge proof."""
