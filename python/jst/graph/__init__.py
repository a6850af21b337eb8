"""ONNX graphs: loading, saving, running, and the passes that every tool shares."""
