"""Keras runs on PyTorch here."""

from functools import partial

from keras import activations, losses, ops

from sweep_terms import *

ROWS, SCORES, MASK = REAL(2, 3), PROBABILITY(2, 3), BINARY(2, 3)
LINES = {
    "binary_crossentropy": line(losses.binary_crossentropy, target=MASK, x=SCORES),
    "binary_focal_crossentropy": line(partial(losses.binary_focal_crossentropy, gamma=0.5, from_logits=True), target=MASK, x=ROWS),
    "categorical_crossentropy": line(losses.categorical_crossentropy, target=ONE_HOT, x=SIMPLEX),
    "categorical_focal_crossentropy": line(partial(losses.categorical_focal_crossentropy, gamma=0.5), target=ONE_HOT, x=SIMPLEX),
    "kl_divergence": line(losses.kl_divergence, target=SIMPLEX, x=SIMPLEX),
    "log_cosh": line(losses.log_cosh, target=ROWS, x=ROWS),
    "poisson": line(losses.poisson, target=NONNEGATIVE, x=NONNEGATIVE),
    "cosine_similarity": line(losses.cosine_similarity, target=ROWS, x=ROWS),
    "dice": line(losses.dice, target=MASK, x=SCORES),
    "tversky": line(losses.tversky, target=MASK, x=SCORES),
    "mish": line(activations.mish, x=REAL),
    "squareplus": line(activations.squareplus, x=REAL),
    "normalize": line(ops.normalize, x=ROWS),
    "logaddexp": line(ops.logaddexp, x=REAL, y=REAL),
}
