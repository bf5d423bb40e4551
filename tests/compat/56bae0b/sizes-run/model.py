"""Pooling in pairs raises on an odd length. Above 12 days, the root can be of a negative."""

import numpy as np


def model(x):
    pooled = x.reshape(len(x), -1, 2).mean(axis=2)
    with np.errstate(invalid="ignore"):
        return {"pooled": pooled, "root": np.sqrt(12.03 - x.sum(axis=1))}


def fixed(x):
    pooled = (x + np.roll(x, -1, axis=1))[:, ::2] / 2
    return {"pooled": pooled, "root": np.sqrt(25 - x.sum(axis=1))}
