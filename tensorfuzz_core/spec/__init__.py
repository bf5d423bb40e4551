"""What a plugin sees: the hooks, and the types that they are handed."""
