"""Built-in seed sources."""
