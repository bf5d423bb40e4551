"""The objectives of `tensorfuzz compare`. docs/compare.md says how they tell faults from rounding.

Read modes.py for what a model is held to, and then classifier.py for how a row is judged.
"""
