"""A run's life: starting, searching, saving, and taking it up again."""
