"""A finished run as a SavedModel, or for ONNX or LiteRT."""
