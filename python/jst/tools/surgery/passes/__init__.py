"""The transforms. Each needs opset 13 or later, inferred shapes and no weights as inputs."""
