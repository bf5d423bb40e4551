"""A run's settings, and the user's files that they name."""
