"""Export of a finished run as a SavedModel, an ONNX model or a LiteRT model."""
