"""ONNX language models that take a cache, as Optimum and onnxruntime-genai write them."""
