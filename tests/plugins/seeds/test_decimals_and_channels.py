"""SQL's decimals are numbers, and sounds take the axes that the model has for them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow
import pytest
import soundfile
from pyarrow import parquet

from support import seeds_of, taking

PRICES = pyarrow.array([Decimal("1.25"), None, Decimal("300.00")], pyarrow.decimal128(9, 2))
TABLE = pyarrow.table({"age": [30.5, 41.0, 52.0], "price": PRICES})


def in_a_file():
    parquet.write_table(TABLE, "seeds.parquet")
    return "seeds.parquet"


@pytest.mark.parametrize(
    "make", [in_a_file, TABLE.to_pandas, lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype)]
)
def test_a_decimal_column_is_numeric(make):
    seeds = seeds_of(make(), np.nan_to_num)[0].seeds["x"]
    np.testing.assert_array_equal(seeds, [[30.5, 1.25], [41, np.nan], [52, 300]])


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ((1, 40), (1, 40)),
        ((60, 1), (60, 1)),
        ((2, 40), (2, 40)),
        ((1, None), (1, 50)),
        ((None, 1), (50, 1)),
        ((None, None), (1, 50)),
    ],
)
def test_a_sound_gets_the_models_channel_axis(declared, shape):
    clip = np.sin(np.arange(50, dtype=np.float32)) / 2
    soundfile.write("sound.wav", clip, 8000, "FLOAT")
    (seed,) = seeds_of("sound.wav", taking(declared))[0].seeds["x"]
    assert seed.shape == shape
    for channel in seed if shape[0] < shape[1] else seed.T:
        np.testing.assert_allclose(channel, np.pad(clip, (0, 10))[: len(channel)], atol=1e-6)
