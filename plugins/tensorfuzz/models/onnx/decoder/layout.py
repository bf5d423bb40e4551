"""Which of a decoder's inputs and outputs are which."""

from collections.abc import Mapping, Sequence

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, InputSpec
from tensorfuzz.models.onnx.graph import Graph

_PAST, _PRESENT = "past", "present"


def is_decoder(graph: Graph) -> bool:
    has_cache = any(name.startswith(_PAST) for name in graph.inputs)
    has_encoder = any("encoder" in name for name in graph.inputs)
    return has_cache and not has_encoder and "input_ids" in graph.inputs


class Layout:
    def __init__(self, graph: Graph, name: str, head_size: int | None) -> None:
        self._inputs = graph.inputs
        pasts = [each for each in graph.inputs if each.startswith(_PAST)]
        presents = [each for each in graph.outputs if each.startswith(_PRESENT)]
        others = [each for each in graph.outputs if each not in presents]
        if len(pasts) != len(presents) or not others:
            raise ConfigError(
                f"{name} takes a cache of {len(pasts)} tensors, so it must give its logits and as "
                f"many outputs whose names start with {_PRESENT!r}. It gives {len(presents)}."
            )
        self.logits = "logits" if "logits" in others else others[0]
        self._presents = _paired(pasts, presents)
        self.empty_cache = {n: _empty(n, graph.inputs[n], head_size) for n in pasts}
        known = {*pasts, *_feeds([0], [1])}
        if unknown := [each for each in graph.inputs if each not in known]:
            raise ConfigError(
                f"{name} is a decoder with a cache, and it is not known what its input "
                f"{unknown[0]!r} holds. To give every input as seeds, set as_decoder = false."
            )
        self.takes_one_token = graph.inputs["input_ids"].shape == (1,)

    def feed(self, tokens: Sequence[int], mask: Sequence[int], cache: Arrays) -> dict[str, Array]:
        """`mask` covers the cache and these tokens."""
        fed = {
            name: np.asarray(value, self._inputs[name].dtype)
            for name, value in _feeds(tokens, mask).items()
            if name in self._inputs
        }
        scalars = {name: each[0] for name, each in fed.items() if self._inputs[name].is_scalar}
        return {**fed, **{name: np.asarray(each) for name, each in scalars.items()}, **cache}

    def cache_from(self, outputs: Arrays) -> Arrays:
        return {past: outputs[present] for past, present in self._presents.items()}


def _feeds(tokens: Sequence[int], mask: Sequence[int]) -> dict[str, object]:
    positions = (np.cumsum(mask) - 1).clip(0)[-len(tokens) :]
    return {
        "input_ids": [tokens],
        "attention_mask": [mask],
        "position_ids": [positions],
        "cache_position": np.arange(len(mask))[-len(tokens) :],
        "use_cache_branch": [len(mask) > len(tokens)],
        "num_logits_to_keep": [len(tokens)],
    }


def _paired(pasts: Sequence[str], presents: Sequence[str]) -> Mapping[str, str]:
    """Runtimes go by the names, so the order counts only where those say nothing."""
    for prefix in ("past_key_values", _PAST):
        by_name = {name: _PRESENT + name.removeprefix(prefix) for name in pasts}
        if set(by_name.values()) == set(presents):
            return by_name
    return dict(zip(pasts, presents, strict=True))


def _empty(name: str, spec: InputSpec, head_size: int | None) -> Array:
    shape = list(spec.shape or ())
    if shape.count(None) > 1 and shape[-1] is None:
        shape[-1] = head_size
    if not shape or shape.count(None) > 1:
        raise ConfigError(
            f"The model does not say which axis of {name!r} grows with the tokens. Put its "
            "config.json or genai_config.json beside it."
        )
    return np.zeros((1, *(size or 0 for size in shape)), spec.dtype)
