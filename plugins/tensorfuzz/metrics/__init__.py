"""Measures how far two results are apart, for `disagreement`, `batch_dependence` and `compare`."""
