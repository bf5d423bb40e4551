"""Finds, builds and calls plugins."""
