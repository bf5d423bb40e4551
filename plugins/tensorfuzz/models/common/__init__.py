"""Plumbing that every back end shares."""
