import jax.numpy as jnp
from jax import nn
from jax.scipy import special, stats
from jax.scipy.spatial.transform import Rotation

from sweep_terms import *

LINES = {
    "Rotation.from_rotvec": line(lambda x: Rotation.from_rotvec(x).as_quat(), x=ANGLE(3)),
    "Rotation.as_rotvec": line(lambda x: Rotation.from_quat(x).as_rotvec(), x=QUATERNION(4)),
    "nn.standardize": line(nn.standardize, x=REAL(3)),
    "nn.mish": line(nn.mish, x=REAL),
    "numpy.hypot": line(jnp.hypot, x=REAL, y=REAL),
    "numpy.sinc": line(jnp.sinc, x=REAL),
    "special.rel_entr": line(special.rel_entr, x=PROBABILITY, y=PROBABILITY),
    "stats.logistic.logpdf": line(stats.logistic.logpdf, x=REAL),
}
