"""The back end for Hugging Face text models."""
