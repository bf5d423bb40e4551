"""A Transformers language model, fed a few tokens at a time."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from tensorfuzz import Array, Context, Weight
from tensorfuzz.models.common.decoder_files import SavedTokeniser, settings_of
from tensorfuzz.models.common.transformers_models import is_transformer
from tensorfuzz.models.numerics.compilers import without_dynamo
from tensorfuzz.models.torch.tensors import to_numpy
from tensorfuzz.models.torch.walk import Memory, Walker
from tensorfuzz.models.torch.weights import is_quantised, weights_of
from tensorfuzz.sdk import low_precision_format
from tensorfuzz.sdk.decoders import Decoder, Tokens
from tensorfuzz.sdk.decoders.runner import EXPORTED_DECODER, DecoderRunner

_MOST_LOGITS = 2**24
_JITTER = 3e-7  # About what another order of summing does to a float32 product.


def is_decoder(model: Any) -> bool:
    if not is_transformer(model) or not model.can_generate() or model.config.is_encoder_decoder:
        return False
    from transformers import MODEL_FOR_MASKED_LM_MAPPING

    # BERT's kin have a head for generating, and read both ways unless they are told not to.
    is_told = getattr(model.config, "is_decoder", True)
    if type(model.config) in MODEL_FOR_MASKED_LM_MAPPING and not is_told:
        return False
    return bool(_cache_name(model)) and model.main_input_name == "input_ids"


def _cache_name(model: Any) -> str:
    """Transformers has renamed it."""
    takes = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "past_key_values") if name in takes), "")


class TransformersDecoder(Decoder):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        from transformers.utils import cached_file

        self._model, self._takes = model, inspect.signature(model.forward).parameters
        self._cache_name, tokeniser = _cache_name(model), None
        if hasattr(tokenizer, "backend_tokenizer"):
            find = partial(cached_file, _raise_exceptions_for_missing_entries=False)
            file = find(tokenizer.name_or_path, "tokenizer.json")
            self.tokeniser = tokeniser = SavedTokeniser(tokenizer, Path(file) if file else None)
        config = model.config.get_text_config()
        self.settings = settings_of(config.to_dict(), model.generation_config.to_dict(), tokeniser)
        self.weight_count, self._vocabulary_size = model.num_parameters(), config.vocab_size
        self.rounds = is_quantised(model) or any(
            low_precision_format(each.dtype) for each in model.parameters()
        )
        self.takes_padding = "attention_mask" in self._takes
        self.mode = f"Transformers, {str(model.dtype).removeprefix('torch.')}, {model.device}"
        self._new_walker: Callable[[], Walker] | None = None
        """A quantised model's twin runs under a walker, which keeps its unrounded values."""
        self._walker: Walker | None = None
        self._jitter: int | None = None
        self._cache: Any = None
        self._mask, self._padding = list[int](), 0

    def start(self, length: int, padding: int = 0) -> None:
        self._cache, self._mask, self._padding = None, [], padding
        self._walker = self._new_walker() if self._new_walker else None

    def feed(self, tokens: Tokens, last: int | None = None) -> Iterator[Array]:
        if self._mask and self._cache is None:
            raise NotImplementedError("the model does not hand its cache back")
        padding = 0 if self._mask else self._padding
        self._mask += [0] * padding + [1] * len(tokens)
        arguments = self._arguments([0] * padding + list(tokens))
        end = padding + len(tokens)
        wanted = torch.arange(end - min(last or end, len(tokens)), end, device=self._model.device)
        if "logits_to_keep" not in self._takes:
            yield to_numpy(self._call(arguments)[0, wanted].float())
            return
        blocks = wanted.split(max(1, _MOST_LOGITS // self._vocabulary_size))
        body, results = self._model.get_decoder(), list[Any]()
        with body.register_forward_hook(lambda *call: results.append(call[2])):
            logits = self._call(arguments | {"logits_to_keep": blocks[0]})
        yield to_numpy(logits[0].float())
        for block in blocks[1:]:
            # Only the head runs again. It is the model's own, with any scale or cap that it has.
            with patch.object(body, "forward", return_value=results[0]):
                logits = self._call(arguments | {"logits_to_keep": block})
            yield to_numpy(logits[0].float())

    def weights(self) -> Iterator[tuple[str, Weight]]:
        return iter(weights_of(self._model).items())

    def twin(self, weights: Iterable[tuple[str, Array]]) -> Decoder:
        if any(True for _ in weights):
            raise NotImplementedError("its back end takes no other weights")
        twin = copy.copy(self)
        twin.rounds = False
        if is_quantised(model := self._model):
            layers = dict(model.named_modules())
            twin._new_walker = partial(Walker, model, layers, None, None, Memory(model))
        else:
            twin._model = copy.deepcopy(model).float()
        return twin

    def jittered(self, random_seed: int) -> Decoder | None:
        other = copy.copy(self)
        other._jitter = random_seed
        return other

    def states(self, tokens: Tokens) -> Mapping[str, Array]:
        found = {}

        def keep(name: str, module: Any, given: Any, result: Any) -> None:
            result = result[0] if isinstance(result, tuple) and result else result
            if torch.is_tensor(result) and result.shape[:-1] in ((1, len(tokens)), (len(tokens),)):
                found[name] = result.reshape(len(tokens), -1)[-1].clone()

        with ExitStack() as hooks:
            for name, module in self._model.named_modules():
                hooks.enter_context(module.register_forward_hook(partial(keep, name)))
            self.start(len(tokens))
            list(self.feed(tokens, last=1))
        return {name: to_numpy(each.float()) for name, each in found.items()}

    def _arguments(self, tokens: list[int]) -> dict[str, Any]:
        """They are those that `generate` would give."""
        mask = torch.tensor([self._mask], device=self._model.device)
        every = {
            "attention_mask": mask,
            "position_ids": (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -len(tokens) :],
            self._cache_name: self._cache,
        }
        taken = {name: each for name, each in every.items() if name in self._takes}
        return taken | {"input_ids": torch.tensor([tokens], device=mask.device), "use_cache": True}

    def _call(self, arguments: Mapping[str, Any]) -> Any:
        jitter = nullcontext() if self._jitter is None else _jittering(self._model, self._jitter)
        with torch.no_grad(), without_dynamo(), self._walker or nullcontext(), jitter:
            result = self._model(**arguments, return_dict=True)
        self._cache = result.get(self._cache_name)
        return self._walker.in_float32(result.logits) if self._walker else result.logits


@contextmanager
def _jittering(model: Any, random_seed: int) -> Iterator[None]:
    generator = torch.Generator().manual_seed(random_seed)

    def jitter(module: Any, given: Any, result: Any) -> Any:
        if not (torch.is_tensor(result) and result.is_floating_point()):
            return result
        noise = torch.randn(result.shape, generator=generator).to(result.device)
        return result * (1 + _JITTER * noise).to(result.dtype)

    with ExitStack() as hooks:
        for module in model.modules():
            if any(True for _ in module.parameters(recurse=False)):
                hooks.enter_context(module.register_forward_hook(jitter))
        yield


def beside_an_export(
    decoder: Callable[[], Decoder | None], context: Context, max_new_tokens: int
) -> DecoderRunner | None:
    """The source of an exported decoder takes its rows just as that one does."""
    is_a_source = context.partner and EXPORTED_DECODER in context.partner.traits
    found = decoder() if is_a_source else None
    return DecoderRunner(found, context.comparing, max_new_tokens) if found else None
