"""The back end for Hugging Face models."""
