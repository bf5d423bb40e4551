"""Undoing the rounding of a language model's weights, by value and never by name."""

from tensorfuzz.language.weights.recovery import Recovered, Recovery

__all__ = ["Recovered", "Recovery"]
