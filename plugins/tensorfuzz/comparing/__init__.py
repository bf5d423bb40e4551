"""The objectives of `tensorfuzz compare`. docs/compare.md says how they tell faults from rounding.

Start reading at twin.py.
"""
