"""No row's result depends on the rows before it, and a live model is left as it was."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch.ao import quantization

from networks import to_litert
from support import NO_RERUNS, SEEDS, fuzz, seeds_of
from tensorfuzz import TensorFuzzError


class Remembering(torch.nn.Module):
    """Adds up what it has seen, in each place where a module can keep it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("changed", torch.zeros(()))
        self.register_buffer("replaced", torch.zeros(()))
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.calls, self.cache = 0, []

    def forward(self, x):
        past = self.changed + self.replaced + self.weight + self.calls + len(self.cache)
        with torch.no_grad():
            self.changed += 1
            self.weight += 1
        self.replaced = self.replaced + 1
        self.calls += 1
        self.cache.append(x)
        return x + past


def counting_module():
    module = tf.Module()
    module.calls = tf.Variable(0.0)
    spec = [tf.TensorSpec([None, 6], name="x")]
    module.call = tf.function(lambda x: x + (module.calls.assign_add(1.0) - 1), spec)
    return module


def saved_counter(folder):
    module = counting_module()
    tf.saved_model.save(module, str(folder), module.call.get_concrete_function())
    return folder


def test_a_torch_module_starts_each_batch_afresh_and_is_left_so():
    module = Remembering()
    assert fuzz(module, reference=lambda x: x).clean
    assert (module.changed, module.replaced, module.weight, module.calls) == (0, 0, 0, 0)
    assert module.cache == []


def test_a_torch_module_is_put_back_after_an_error():
    def broken(outputs):
        raise ValueError

    module = Remembering()
    with pytest.raises(TensorFuzzError):
        fuzz(module, objectives=[broken])
    assert module.calls == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_quantisation_observers_do_not_learn_from_the_search():
    model = torch.nn.Sequential(quantization.QuantStub(), torch.nn.Linear(6, 3)).train()
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    model = quantization.prepare_qat(model)
    model(torch.tensor(SEEDS))
    before = copy.deepcopy(model.state_dict())
    assert fuzz(model, inputs={"x": {"range": (-100, 100)}}, executions=200).clean
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training


def test_an_exported_program_leaves_its_sources_buffers_alone():
    source = torch.nn.BatchNorm1d(6).train()
    program = torch.export.export(source, (torch.tensor(SEEDS),))
    assert fuzz(program, objectives=NO_RERUNS).clean
    assert source.num_batches_tracked == 0
    assert not source.running_mean.any()


def test_a_tensorflow_functions_variable_is_put_back():
    module = counting_module()
    assert fuzz(module.call, reference=lambda x: x).clean
    assert module.calls.numpy() == 0


@pytest.mark.parametrize("convert", [lambda folder: folder, to_litert], ids=["saved", "litert"])
def test_a_files_variables_start_each_batch_afresh(tmp_path, convert):
    assert fuzz(convert(saved_counter(tmp_path / "saved")), reference=lambda x: x).clean


def test_a_stateful_keras_layer_gives_each_row_the_state_that_it_had():
    layer = keras.layers.SimpleRNN(1, None, kernel_initializer="ones", stateful=True)
    model = keras.Sequential([keras.Input(batch_shape=(1, 1, 6)), layer])
    layer.cell.recurrent_kernel.assign([[2.0]])
    layer.states[0].assign([[5.0]])
    context, _ = seeds_of(SEEDS[:, None], model)
    (outputs,) = context.seed_outputs.values()
    np.testing.assert_allclose(outputs[:, 0], SEEDS.sum(axis=1) + 10, rtol=1e-6)
    assert layer.states[0].numpy().tolist() == [[5.0]]


def test_no_innocent_row_is_blamed_for_state_that_another_has_spoilt():
    mean = np.zeros(6)

    def model(x):
        mean[:] = 0.9 * mean + 0.1 * np.log(x).mean(axis=0)
        return x - mean

    with pytest.raises(TensorFuzzError, match=r"passed `nonfinite` at first and fails it now"):
        fuzz(model)


def test_the_run_says_when_a_functions_results_drift():
    calls = []
    result = fuzz(lambda x: calls.append(1) or x + len(calls))
    assert any("keeps state from earlier rows" in note for note in result.notes)
    assert not any("keeps state" in note for note in fuzz(lambda x: x + 1).notes)
