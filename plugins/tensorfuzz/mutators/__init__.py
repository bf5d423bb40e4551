"""Built-in mutators."""
