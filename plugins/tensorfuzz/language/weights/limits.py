"""How far a stored weight may be from the source's and still be its rounding.

An error is in steps: the stored weight less the source's, over `Weight.spacing`. The figures are
from SmolLM2-135M and distilgpt2, in each of llama.cpp's block types, with and without an importance
matrix. A row that breaks a limit stays in the twin as it is stored.
"""

# Any quantiser

NEAREST = 0.52
"""A row with no larger error has been rounded to the nearest levels, and is sound without further
proof. The part above a half is for the rounding of the scales."""
LARGE_ERROR = 1.0
"""Sums over a row count a larger error as this much, so that one clipped weight cannot rule."""
ROW_RMS = 0.45
"""Rounding to the nearest level gives 0.29. The worst sound row had 0.38, and a row that has lost
its zero points has 0.7."""

# Windows of a row

WINDOW = 32
"""The usual length of a block with one scale."""
FAR_PEAK = 2.0
"""A window is far off if one of its errors is larger. Without an importance matrix the worst sound
one had 1.6."""
FAR_RMS = 0.75
"""It is also far off if the RMS of its errors is larger. Without an importance matrix the worst
sound one had 0.44. One that is offset by a step has 1."""

# Quantisers that fit their scales

FITTED_SHARE = 0.02
"""A quantiser that fits its scales, rather than covering the range, leaves more than this share of
its windows beyond `NEAREST`. Only such a one may leave a window far off: with an importance matrix
it fits the columns that matter and clips the others, by as much as 31 steps. Wherever it did, the
share was 0.05 or more."""
LEAST_BLOCK = 16
"""However it is clipped or scaled, a block keeps the order of its weights. None is shorter."""
OUT_OF_ORDER = 0.5
"""No sound block had any two weights out of order. A corrupted one has, by whole steps."""
KEPT_PEAK = (0.1, 1.5)
"""The bounds on a far window's largest weight over the source's. Sound ones had 0.21 to 1.31."""

# A row or a tensor that has been scaled

SHRINKING = 2.75
"""Clipping and least squares shrink the weights, in proportion to the errors' share of their
variance. The worst sound tensor, in Q3_K, had 2.1 times that share. In four bits this allows 2%."""
GROWTH = 0.5
"""The same for growth, which nothing but chance causes."""
LEAST_SCALING = 0.005
"""Fine grids are clipped too. A sound tensor in Q6_K had shrunk by 0.0025."""
DEVIATIONS = 7
"""Chance may add so many standard errors. A model has millions of rows."""

# Pairing

IN_ORDER = 0.9
"""Rows are paired in their order if this share of them fits that way. Neighbours can be so alike
that a few fit even in a wrong order."""
ALIKE = 0.7
"""A damaged row is described by the source row that it correlates with, if by this much."""
ALIKE_AS_A_VECTOR = 0.999
"""A vector must be all but a scaled or shifted copy. Any two smooth tables are somewhat alike."""
