"""Decision coverage."""
