"""Repairs a quantised ONNX file."""
