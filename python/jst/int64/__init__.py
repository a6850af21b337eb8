"""The int64 model: its primitives, their derived ranges, and its ONNX file."""
