"""Runs a batch through the models, and asks the objectives about it."""
