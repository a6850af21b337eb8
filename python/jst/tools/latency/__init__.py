"""The objective that places Q/DQ pairs by measured latency in ONNX Runtime."""
