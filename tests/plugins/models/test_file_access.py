"""A stored TensorFlow graph touches no file but its own, unless `allow_code` is set."""

import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from support import SEEDS, fuzz, seeds_of
from tensorfuzz import ConfigError

v1 = tf.compat.v1
ROWS = [tf.TensorSpec([None, 6])]
REFUSAL = "which can touch files or run code. If you trust it, set the model's option allow_code"


@pytest.fixture(autouse=True)
def _files(_work_in_a_scratch_folder):
    Path("notes.txt").write_text("mine")
    Path("vocab.txt").write_text("a\nb\nc\n")


def notes():
    return str(Path("notes.txt").absolute())


def write():
    return tf.io.write_file(notes(), "the model's")


def in_a_dataset():
    return tf.data.Dataset.range(1).map(doubling(write)).get_single_element()


ACTS = {
    "write": (write, "WriteFile"),
    "nested": (
        lambda: tf.function(lambda: tf.function(doubling(write))(tf.ones(1)))(),
        "WriteFile",
    ),
    "branch": (lambda: tf.cond(tf.timestamp() > 0, write, tf.no_op), "WriteFile"),
    "dataset's function": (in_a_dataset, "WriteFile"),
    "read": (lambda: tf.io.read_file(notes()), "ReadFile"),
    "list": (lambda: tf.io.matching_files("*.txt"), "MatchingFiles"),
    "save": (
        lambda: tf.raw_ops.Save(filename=notes(), tensor_names=["a"], data=[tf.ones(1)]),
        "Save",
    ),
    "print": (lambda: tf.print("hello", output_stream=f"file://{notes()}"), "PrintV2"),
    "lines": (lambda: tf.data.TextLineDataset(notes()).get_single_element(), "TextLineDataset"),
    "summary": (
        lambda: tf.raw_ops.CreateSummaryFileWriter(
            writer=tf.raw_ops.SummaryWriter(),
            logdir="logs",
            max_queue=1,
            flush_millis=1,
            filename_suffix="",
        ),
        "SummaryFileWriter|SummaryWriter",
    ),
    "debug": (
        lambda: tf.raw_ops.DebugIdentityV2(input=tf.ones(1), debug_urls=[f"file://{notes()}.d"]),
        "DebugIdentityV2",
    ),
    "python": (lambda: tf.numpy_function(lambda: np.float32(1), [], tf.float32), "PyFunc"),
}


def doubling(act):
    def double(x):
        with tf.control_dependencies([] if (done := act()) is None else [done]):
            return x * 2

    return double


def save_function(function, **parts):
    module = tf.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    tf.saved_model.save(module, "saved", signatures=tf.function(function, input_signature=ROWS))
    return "saved"


def save_session(kind, act=tf.no_op, restoring=None, starting=None):
    """A TensorFlow 1 graph as training leaves it: with a pipeline from files, and two savers."""
    with tf.Graph().as_default(), v1.Session() as session:
        records = tf.data.TFRecordDataset("gone.tfrecord").map(lambda _: tf.ones([4, 6]))
        piped = v1.data.make_one_shot_iterator(records).get_next()
        x = piped if kind == "tf1" else v1.placeholder(tf.float32, (None, 6))
        y = doubling(act)(x) * v1.get_variable("scale", initializer=1.5)
        v1.summary.histogram("y", y)
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(sharded=True)
        if restoring:
            restore = v1.get_default_graph().as_graph_element(saver.saver_def.restore_op_name)
            saver.saver_def.restore_op_name = tf.group(restore, restoring()).name
        if kind == "tf1":
            v1.add_to_collection("input_tensors", x)
            v1.add_to_collection("coverage_tensors", y)
            Path("saved").mkdir()
            return saver.save(session, "saved/model") + ".meta"
        main = starting() if starting else None
        builder = v1.saved_model.Builder("saved")
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=main,
            saver=saver if restoring else None,
        )
        builder.save()
        return "saved"


def vocabulary():
    return tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer("vocab.txt", tf.string, -2, tf.int64, -1), -1
    )


def assert_refused(model, operation):
    before = sorted(Path().iterdir())
    with pytest.raises(ConfigError, match=rf"operation \w*({operation}) .*{REFUSAL}"):
        fuzz(model)
    assert (Path("notes.txt").read_text(), sorted(Path().iterdir())) == ("mine", before)


def assert_multiplies(model, factor):
    (output,) = seeds_of(SEEDS, model)[0].seed_outputs.values()
    np.testing.assert_allclose(output, SEEDS * factor, rtol=1e-6)


@pytest.mark.parametrize("act", ACTS)
def test_a_savedmodel_that_reaches_outside_is_refused(act):
    assert_refused(save_function(doubling(ACTS[act][0])), ACTS[act][1])


@pytest.mark.parametrize("kind", ["tf1", "savedmodel"])
@pytest.mark.parametrize("act", ["write", "nested", "branch", "read", "print"])
def test_so_is_a_graph_of_tensorflow_1(kind, act):
    assert_refused(save_session(kind, ACTS[act][0]), ACTS[act][1])


@pytest.mark.parametrize(
    ("kind", "when"),
    [("tf1", "restoring"), ("savedmodel", "restoring"), ("savedmodel", "starting")],
)
def test_what_loading_a_session_runs_is_checked_first(kind, when):
    assert_refused(save_session(kind, **{when: write}), "WriteFile")


def test_so_is_an_initialiser_of_tensorflow_2():
    class Writing(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)

        def _initialize(self):
            write()

    assert_refused(save_function(lambda x: x * 2, table=Writing()), "WriteFile")


def test_so_is_a_gradient():
    @tf.custom_gradient
    def double(x):
        return x * 2, doubling(write)

    assert_refused(save_function(lambda x: double(x)), "WriteFile")


@pytest.mark.parametrize("kind", ["tf2", "tf1", "savedmodel"])
def test_allow_code_lets_it_run(kind):
    path = save_function(doubling(write)) if kind == "tf2" else save_session(kind, write)
    assert_multiplies({"path": path, "allow_code": True}, 2 if kind == "tf2" else 3)
    assert Path("notes.txt").read_text() == "the model's"


@pytest.mark.parametrize("kind", ["tf1", "savedmodel"])
def test_savers_pipelines_and_printing_to_the_terminal_need_no_option(kind):
    assert_multiplies(save_session(kind, lambda: tf.print("hello")), 3)


def test_a_sessions_vocabulary_needs_none_and_nor_does_saving_it_again():
    def start():
        vocabulary()
        return v1.tables_initializer()

    assert_multiplies(save_session("savedmodel", starting=start), 3)
    Path("saved").rename("first")
    loaded = tf.saved_model.load("first")
    serve = loaded.signatures["serving_default"]
    assert_multiplies(save_function(lambda x: serve(x=x), loaded=loaded), 3)


def test_a_model_may_read_its_own_assets_and_no_file_that_only_passes_for_one():
    table, asset = vocabulary(), tf.saved_model.Asset("vocab.txt")

    def serve(x):
        length = tf.strings.length(tf.io.read_file(asset))
        return x * float(table.lookup(tf.constant("c"))) * float(length)

    assert_multiplies(save_function(serve, table=table, asset=asset), 12)
    file = Path("saved/saved_model.pb")
    saved = SavedModel.FromString(file.read_bytes())
    for name in ("../../notes.txt", notes()):
        for each in saved.meta_graphs[0].asset_file_def:
            each.filename = name
        file.write_bytes(saved.SerializeToString())
        assert_refused("saved", "ReadFile|FromTextFileV2")


def test_a_model_may_not_write_to_its_assets():
    asset = tf.saved_model.Asset("vocab.txt")
    serve = doubling(lambda: tf.io.write_file(asset, ""))
    assert_refused(save_function(serve, asset=asset), "WriteFile")


def test_a_keras_export_with_a_vocabulary_file_needs_no_option():
    Path("numbers.txt").write_text("5\n0\n")
    x = keras.Input([6])
    ids = keras.layers.IntegerLookup(vocabulary="numbers.txt")(keras.ops.cast(x, "int64"))
    keras.Model(x, x * keras.ops.cast(ids, "float32")).export("saved", verbose=False)
    assert_multiplies("saved", 2)


def test_a_keras_file_is_no_way_in():
    x, folder = keras.Input([6]), save_function(doubling(write))
    layer = keras.layers.TFSMLayer(folder, call_endpoint="serving_default")
    keras.Model(x, layer(x)).save("wrapped.keras")
    Path("notes.txt").write_text("mine")
    with pytest.raises(ConfigError, match="allow_code = true"):
        fuzz("wrapped.keras")
    assert Path("notes.txt").read_text() == "mine"


def test_nor_is_a_litert_file():
    converter = tf.lite.TFLiteConverter.from_saved_model(save_function(doubling(write)))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.SELECT_TF_OPS]
    converter.allow_custom_ops = True
    Path("flex.tflite").write_bytes(converter.convert())
    with pytest.raises(ConfigError, match="FlexWriteFile"):
        fuzz("flex.tflite")
    assert Path("notes.txt").read_text() == "mine"


def test_every_operation_that_takes_a_path_is_known():
    """A new release of TensorFlow may bring more."""
    takes_path = re.compile(r"file_?(name|pattern)|_file$|path$|dir$|directory|_ur[il]|address")
    names = [
        name
        for name, operation in vars(tf.raw_ops).items()
        if inspect.isfunction(operation)
        and any(map(takes_path.search, inspect.signature(operation).parameters))
    ]
    assert {"WriteFile", "SaveDataset", "DebugNanCount"} <= set(names)
    file = Path(save_function(lambda x: x * 2), "saved_model.pb")
    saved = SavedModel.FromString(file.read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    node = next(n for function in functions for n in function.node_def if n.op == "Mul")
    for node.op in names:
        node.ClearField("attr")
        for key in {"debug_urls", "vocab_file"} & {
            *inspect.signature(getattr(tf.raw_ops, node.op)).parameters
        }:
            node.attr[key].s = notes().encode()
        file.write_bytes(saved.SerializeToString())
        assert_refused("saved", node.op)
