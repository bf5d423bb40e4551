"""Causes and risky operations go by the layer's path and the user's own line."""

import torch
from transformers.models.t5.modeling_t5 import T5LayerNorm

from support import SEEDS, fuzz


class Root(torch.nn.Module):
    def forward(self, x):
        return torch.sqrt(0.9 - x)


class Net(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.blocks = torch.nn.Sequential(torch.nn.Identity(), inner)

    def forward(self, x):
        return self.blocks(x)


def test_a_layer_of_the_users_own_is_named_by_its_path():
    result = fuzz(Net(Root()))
    assert result.findings[0].cause.startswith("sqrt in the layer blocks.1 gives NaN")
    assert result.approaches[0].operation == "blocks.1, test_known_names.py:11 (sqrt)"


def test_the_users_line_comes_before_a_librarys():
    cause = fuzz(Net(T5LayerNorm(6, eps=0))).findings[0].cause
    assert "rsqrt in the layer blocks.1" in cause
    assert "test_known_names.py:20: `return self.blocks(x)` (inside, at modeling_t5.py:" in cause


def test_an_exported_node_is_named_by_the_layer_that_it_came_from():
    torch.onnx.export(Net(Root()).eval(), (torch.tensor(SEEDS),), "model.onnx", verbose=False)
    cause = fuzz("model.onnx").findings[0].cause
    assert cause.startswith("Sqrt in the layer blocks.1 (sqrt) gives NaN")
    assert "test_known_names.py:11" in cause
