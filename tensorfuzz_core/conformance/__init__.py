"""Checks that a plugin keeps the rules that the engine relies on."""
