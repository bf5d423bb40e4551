"""Domains: the sorts of column, and which of their values and sizes are valid."""
