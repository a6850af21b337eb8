"""From a float ONNX model to an int64 model: lowering, then planning."""
