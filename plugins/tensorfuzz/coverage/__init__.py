"""Built-in coverage functions."""
