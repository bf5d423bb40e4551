"""A TensorFuzz back end that runs GGUF language models in llama.cpp."""
