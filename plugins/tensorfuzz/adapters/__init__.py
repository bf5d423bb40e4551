"""Adapters: the conventions by which columns are fed to a model, and its outputs are read."""
