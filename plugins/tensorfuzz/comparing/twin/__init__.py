"""Builds the twin of a model, and runs experiments on it."""
