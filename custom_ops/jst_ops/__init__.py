"""The Int64 kernels for ONNX Runtime."""
