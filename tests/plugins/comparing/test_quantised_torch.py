"""PyTorch's and torchao's quantised models have a twin."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torchao import quantization as ao
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
from torchao.quantization import qat
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from exports import compare

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
ROWS = np.float32(np.random.default_rng(0).random((212, 32)))
SEEDS, CALIBRATION = ROWS[:4], torch.tensor(ROWS[12:])
SMALL = {"executions": 16, "inputs": {"*": {"range": (0, 1)}}}


def perceptron(slope=0.1):
    torch.manual_seed(0)
    layers = nn.Linear(32, 32), nn.LeakyReLU(slope), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 16)
    return nn.Sequential(*layers).eval()


class Residual(nn.Module):
    def __init__(self, slope=0.1):
        super().__init__()
        torch.manual_seed(0)
        self.front = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.conv, self.bend = nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.LeakyReLU(slope)
        self.pool, self.last = nn.MaxPool2d(2), nn.Linear(32, 16)
        self.conv.weight.data *= 4
        self.front(CALIBRATION.reshape(-1, 2, 4, 4))
        self.eval()

    def forward(self, x):
        x = self.front(x.reshape(-1, 2, 4, 4))
        return self.last(self.pool(x + self.bend(self.conv(x))).flatten(1))


class Recurrent(nn.Module):
    def __init__(self, slope=0.1):
        super().__init__()
        torch.manual_seed(0)
        self.lstm = nn.LSTM(8, 8, bidirectional=True, batch_first=True)
        self.gru, self.cell = nn.GRU(16, 16, batch_first=True), nn.GRUCell(16, 16)
        self.bend = nn.LeakyReLU(slope)

    def forward(self, x):
        return self.cell(self.bend(8 * self.gru(self.lstm(x.reshape(-1, 4, 8))[0])[1][0]))


def dynamic(model, **options):
    return quantization.quantize_dynamic(model, **options)


def static(model, rows=CALIBRATION):
    model = quantization.QuantWrapper(model)
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    (model := quantization.prepare(model))(rows)
    return quantization.convert(model)


def by_fx(model):
    mapping = quantization.get_default_qconfig_mapping(torch.backends.quantized.engine)
    (model := quantize_fx.prepare_fx(model, mapping, (CALIBRATION,)))(CALIBRATION)
    return quantize_fx.convert_fx(model)


def faked(model, version=1):
    model.qconfig = quantization.get_default_qat_qconfig("x86", version)
    (model := quantization.prepare_qat(model.train()))(CALIBRATION)
    return model.eval().apply(quantization.disable_observer)


def by_torchao(config):
    def quantise(model):
        ao.quantize_(model, config)
        return model

    return quantise


class Coded(nn.Module):
    """A square weight, whose scales' own shape does not say which axis they are for."""

    def __init__(self, layer, axis, dtype=torch.int8):
        super().__init__()
        weight, self.bias, self.axis = layer.weight.detach(), layer.bias, axis
        scales = weight.abs().amax(axis, keepdim=True) / 127
        codes = weight / scales
        self.register_buffer("scales", scales.flatten())
        self.register_buffer("codes", (codes.round() if dtype == torch.int8 else codes).to(dtype))

    def forward(self, x):
        return x @ (self.codes.to(x.dtype) * self.scales.unsqueeze(self.axis)).T + self.bias


def coded(model, dtype=torch.int8):
    model[0], model[2] = Coded(model[0], 0, dtype), Coded(model[2], 1, dtype)
    return model


class StoredNarrow(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer.half()

    def forward(self, x):
        return nn.functional.linear(x, self.layer.weight.float(), self.layer.bias.float())


def stored_narrow(model):
    return nn.Sequential(*(StoredNarrow(m) if isinstance(m, nn.Linear) else m for m in model))


def exported(model):
    shapes = ({0: torch.export.Dim("rows")},)
    return torch.export.export(model, (CALIBRATION,), dynamic_shapes=shapes)


def after_export(model):
    quantiser = x86.X86InductorQuantizer()
    quantiser.set_global(x86.get_default_x86_inductor_quantization_config())
    (model := quantize_pt2e.prepare_pt2e(exported(model).module(), quantiser))(CALIBRATION)
    return exported(quantize_pt2e.convert_pt2e(model))


INT8 = by_torchao(ao.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False))
INT4 = {"weight_dtype": torch.int4}
FAKE = qat.QATConfig(ao.Int8DynamicActivationIntxWeightConfig(**INT4), step="prepare")
QUANTISERS = {
    "dynamic": (perceptron, dynamic),
    "dynamic float16": (perceptron, lambda model: dynamic(model, dtype=torch.float16)),
    "dynamic recurrent": (Recurrent, dynamic),
    "static": (perceptron, static),
    "fx": (Residual, by_fx),
    "fused fake": (perceptron, faked),
    "plain fake": (perceptron, lambda model: faked(model, 0)),
    "int8 buffers": (perceptron, coded),
    "float8 buffers": (perceptron, lambda model: coded(model, torch.float8_e4m3fn)),
    "stored narrow": (perceptron, stored_narrow),
    "ao int8": (perceptron, by_torchao(ao.Int8WeightOnlyConfig(set_inductor_config=False))),
    "ao dynamic": (perceptron, INT8),
    "ao intx": (perceptron, by_torchao(ao.IntxWeightOnlyConfig(**INT4))),
    "ao dynamic intx": (perceptron, by_torchao(ao.Int8DynamicActivationIntxWeightConfig(**INT4))),
    "ao int4": (
        perceptron,
        by_torchao(PrototypeInt4WeightOnlyConfig(32, set_inductor_config=False)),
    ),
    "ao float8": (perceptron, by_torchao(ao.Float8WeightOnlyConfig(set_inductor_config=False))),
    "ao fake": (perceptron, by_torchao(FAKE)),
    "ao exported": (perceptron, lambda model: exported(INT8(model))),
    "pt2e": (Residual, after_export),
    "exported": (Residual, exported),
}


def kinds(result):
    assert not result.unchecked
    return [each.kind for each in result.findings]


@pytest.mark.parametrize("name", QUANTISERS)
def test_a_sound_one_passes_and_a_small_defect_fails(name):
    make, quantise = QUANTISERS[name]
    assert 0.002 < error(make(0.13), make()) < 0.04
    assert kinds(compare(quantise(make()), SEEDS, reference=make(), **SMALL)) == []
    assert kinds(compare(quantise(make(0.13)), SEEDS, reference=make(), **SMALL)) == ["defect"]


def error(model, source):
    with torch.no_grad():
        return (model(CALIBRATION) - source(CALIBRATION)).norm() / source(CALIBRATION).norm()


def test_a_wrong_scale_is_not_taken_for_rounding():
    model = coded(perceptron())
    model[2].scales *= 1.2
    assert kinds(compare(model, SEEDS, reference=perceptron(), **SMALL)) == ["defect"]


def test_kernels_that_saturate_only_beyond_their_calibration_pass():
    settings = {"executions": 400, "inputs": {"*": {"range": (-1, 1)}}}
    rows = torch.randn(212, 32, generator=torch.manual_seed(0)).div(4).clamp(-1, 1)
    model = static(perceptron(), rows[12:])
    assert kinds(compare(model, rows[:12].numpy(), reference=perceptron(), **settings)) == []


def test_dim_calibration_is_called_that():
    result = compare(static(perceptron(), CALIBRATION / 8), SEEDS, reference=perceptron(), **SMALL)
    # On some CPUs, the kernels also saturate so far beyond their calibration.
    assert set(kinds(result)) - {"runtime"} == {"calibration"}


@pytest.mark.parametrize(
    ("name", "both"), [("dynamic", False), ("fx", False), ("ao dynamic", True)]
)
def test_a_quantised_reference_has_its_rounding_taken_out(name, both):
    make, quantise = QUANTISERS[name]
    for slope, expected in ((0.1, []), (0.13, ["defect"])):
        model = quantise(make(slope)) if both else make(slope)
        assert kinds(compare(model, SEEDS, reference=quantise(make()), **SMALL)) == expected


class Wrapped(nn.Module):
    def __init__(self, activation):
        super().__init__()
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 50}
        sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.1}
        self.bert = transformers.BertModel(transformers.BertConfig(hidden_act=activation, **sizes))

    def forward(self, ids):
        return self.bert(ids).last_hidden_state


def with_embeddings(model):
    tables = {nn.Embedding: quantization.float_qparams_weight_only_qconfig}
    return dynamic(model, qconfig_spec={nn.Linear: quantization.default_dynamic_qconfig} | tables)


@pytest.mark.parametrize(
    "quantise", [with_embeddings, lambda model: INT8(model.bfloat16())], ids=range(2)
)
def test_inside_a_transformers_model(quantise):
    ids = np.random.default_rng(0).integers(50, size=(3, 6))
    settings = {"reference": Wrapped("gelu"), "executions": 8}
    settings["inputs"] = {"*": {"range": (0, 49)}}
    assert kinds(compare(quantise(Wrapped("gelu").eval()), ids, **settings)) == []
    assert kinds(compare(quantise(Wrapped("silu").eval()), ids, **settings)) == ["defect"]


class Slices(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.a, self.b = nn.Linear(32, 4), nn.Linear(32, 4)

    def forward(self, x):
        out = x.new_zeros(len(x), 8)
        early = out[:, 2:6]
        out[:, :4], out[:, 4:] = (self.a(x) + 40) - 40, self.b(x)
        return out, early * 2


def test_what_is_written_into_a_slice_reaches_the_twin():
    assert kinds(compare(Slices(), SEEDS, precision="float16", **SMALL)) == []
    assert kinds(compare(dynamic(Slices()), SEEDS, reference=Slices(), **SMALL)) == []


def test_an_operation_with_no_derivative_only_turns_gradients_off():
    class Model(nn.Module):
        def forward(self, x):
            return x + x // 0.25

    settings = SMALL | {"executions": 200}
    assert kinds(compare(Model(), SEEDS, reference=copy.deepcopy(Model()), **settings)) == []
