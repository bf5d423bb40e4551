from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support import fuzz
from tensorfuzz import ConfigError

v1 = tf.compat.v1


def save(folder, batch=None, piped=False, collections=True, step=1, limit=0.9):
    """Write a checkpoint as the 2018 code's examples do. Its loss is NaN where x[0] > limit."""
    with tf.Graph().as_default(), v1.Session() as session:
        if piped:
            rows = tf.data.Dataset.from_tensor_slices(np.zeros((20, 6), np.float32))
            x = v1.data.make_one_shot_iterator(rows.batch(batch, drop_remainder=True)).get_next()
        else:
            x = v1.placeholder(tf.float32, (batch, 6), "x")
        edge = v1.get_variable("edge", initializer=limit)
        if collections:
            v1.add_to_collection("input_tensors", x)
            v1.add_to_collection("coverage_tensors", x * 2)
            v1.add_to_collection("metadata_tensors", tf.sqrt(edge - x[:, 0]))
        session.run(v1.global_variables_initializer())
        return Path(v1.train.Saver().save(session, f"{folder}/model", step) + ".meta")


@pytest.mark.parametrize(("batch", "piped"), [(None, False), (5, False), (5, True)])
def test_a_checkpoint_loads_with_its_variables(batch, piped):
    [finding] = fuzz(save("saved", batch, piped)).findings
    assert finding.group == "import/Sqrt"
    assert finding.inputs["x"][0] > 0.9
    np.testing.assert_array_equal(finding.outputs["coverage_0"], finding.inputs["x"] * 2)


@pytest.mark.quick
def test_a_moved_folder_gives_its_latest_checkpoint():
    save("saved", step=9)
    save("saved", step=10, limit=2.0)
    Path("saved").rename("moved")
    assert fuzz("moved").clean


def test_missing_collections_are_named():
    with pytest.raises(ConfigError, match="needs the collection input_tensors"):
        fuzz(save("saved", collections=False))
