"""A plain function has no twin. This one rounds its inputs to whole numbers, which ruins them."""

import numpy as np


def source(x):
    return x * np.float32([8, 4, 2]) + x[:, ::-1]


def model(x):
    return source(np.round(x))


def fixed(x):
    return source(x)
