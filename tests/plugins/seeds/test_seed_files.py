from pathlib import Path

import numpy as np
import pytest

from support import NO_RERUNS, SEEDS, UNIT, Spy, fuzz, sound
from tensorfuzz import ConfigError


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("seeds.npy", np.save),
        ("SEEDS.NPY", np.save),
        ("big_endian.npy", lambda file, x: np.save(file, x.astype(">f4"))),
        ("fortran.npy", lambda file, x: np.save(file, np.asfortranarray(x))),
        ("unnamed.npz", np.savez),
        ("named.npz", lambda file, x: np.savez_compressed(file, x=x, label=np.arange(4))),
    ],
)
def test_a_file_gives_the_same_run_as_its_array(name, save):
    with Path(name).open("wb") as file:
        save(file, SEEDS)
    from_file, from_memory = Spy(), Spy()
    fuzz(from_file, Path(name), inputs=UNIT)
    fuzz(from_memory)
    np.testing.assert_array_equal(from_file.rows, from_memory.rows)


def test_columns_can_be_picked_and_renamed():
    np.savez("data.npz", x_train=np.zeros((9, 6)), x_test=SEEDS)
    spy = Spy()
    fuzz(spy, {"path": "data.npz", "columns": {"x": "x_test"}}, executions=4, objectives=NO_RERUNS)
    np.testing.assert_array_equal(spy.rows, SEEDS)


@pytest.mark.parametrize("content", [b"", b"1,2,3\n", b"PK\x03\x04 cut short", b"\x93NUMPY\x01"])
def test_a_damaged_file_is_named(content):
    Path("seeds.npz").write_bytes(content)
    with pytest.raises(ConfigError, match=r"seeds\.npz is damaged"):
        fuzz(sound, "seeds.npz")


def test_a_pickle_is_never_loaded():
    np.save("seeds.npy", np.array([{"a": 1}], object))
    with pytest.raises(ConfigError, match="never unpickled"):
        fuzz(sound, "seeds.npy")


def test_an_unknown_kind_of_file_lists_the_known_ones():
    Path("seeds.xyz").touch()
    with pytest.raises(ConfigError, match=r"The known kinds are .*\.npy, \.npz"):
        fuzz(sound, "seeds.xyz")
