"""The back end for ONNX Runtime."""
