"""The stages that a sentence-transformers folder lists after its transformer."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn
from transformers.utils import cached_file

SENTENCE = "sentence_embedding"
# In the order in which that library joins them. Older folders have a flag for each.
_POOLINGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


class Normalize(nn.Module):  # type: ignore[misc]
    def forward(self, pooled: Any) -> Any:
        return nn.functional.normalize(pooled)


class SentenceHead(nn.Module):  # type: ignore[misc]
    def __init__(self, poolings: list[str], stages: list[nn.Module]) -> None:
        super().__init__()
        self._poolings, self.steps = poolings, nn.Sequential(*stages)

    def forward(self, states: Any, mask: Any) -> Any:
        return self.steps(torch.cat([_pooled(how, states, mask) for how in self._poolings], dim=1))


def sentence_head(source: str) -> SentenceHead | None:
    """Return None if the folder lists no stages. Raise NotImplementedError for an unknown one."""
    if not (listing := _file(source, "modules.json")):
        return None
    poolings, stages = list[str](), list[nn.Module]()
    for module in json.loads(listing.read_bytes()):
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            poolings = _poolings(_settings(source, folder))
        elif kind == "Dense":
            stages += _dense(source, folder)
        elif kind == "Normalize":
            stages.append(Normalize())
        elif kind not in ("Transformer", "Dropout"):
            raise NotImplementedError(f"its step {kind}")
    return SentenceHead(poolings, stages) if poolings else None


def _file(source: str, name: str) -> Path | None:
    found = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def _needed(source: str, name: str) -> Path:
    if not (path := _file(source, name)):
        raise NotImplementedError(f"a step whose file {name} is missing")
    return path


def _settings(source: str, folder: str) -> dict[str, Any]:
    return dict(json.loads(_needed(source, f"{folder}/config.json").read_bytes()))


def _poolings(settings: dict[str, Any]) -> list[str]:
    flagged = [how for how, flag in _POOLINGS.items() if settings.get(f"pooling_mode_{flag}")]
    named = settings.get("pooling_mode") or flagged or "mean"
    poolings = [named] if isinstance(named, str) else list(named)
    if unknown := [how for how in poolings if how not in _POOLINGS]:
        raise NotImplementedError(f"its pooling {unknown[0]!r}")
    return poolings


def _dense(source: str, folder: str) -> list[nn.Module]:
    settings = _settings(source, folder)
    weights = load_file(_needed(source, f"{folder}/model.safetensors"))
    linear = nn.Linear(settings["in_features"], settings["out_features"], "linear.bias" in weights)
    linear.load_state_dict({name.removeprefix("linear."): each for name, each in weights.items()})
    package, _, name = settings.get("activation_function", "torch.nn.Tanh").rpartition(".")
    if not package.startswith("torch.nn") or not hasattr(nn, name):
        raise NotImplementedError(f"its activation {name}")
    return [linear, getattr(nn, name)()]


def _pooled(how: str, states: Any, mask: Any) -> Any:
    rows, is_real = torch.arange(len(states)), mask.bool().unsqueeze(-1)
    places = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    if how in ("cls", "lasttoken"):
        return states[rows, (mask if how == "cls" else mask * places).argmax(dim=1)]
    if how == "max":
        return torch.where(is_real, states, -torch.inf).amax(dim=1)
    weights = (mask * places if how == "weightedmean" else mask).to(states.dtype).unsqueeze(-1)
    total, count = torch.where(is_real, states * weights, 0).sum(dim=1), weights.sum(dim=1)
    return total / (count.sqrt() if how == "mean_sqrt_len_tokens" else count)
