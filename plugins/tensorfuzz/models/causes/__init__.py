"""Finds the operations that made a NaN or infinity, for any framework."""
