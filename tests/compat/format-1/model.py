import numpy as np


def model(x, name):
    return {"log": np.log(x[:, 0]), "total": x.sum(axis=1), "name": name}


def fixed(x, name):
    return {"log": np.log1p(x[:, 0]), "total": x.mean(axis=1), "name": name}
