"""Loads a model with its tokeniser or processor, and with every weight that the task needs."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import transformers

from tensorfuzz import ConfigError, ModelInfo
from tensorfuzz.models.common.processors import load_processor
from tensorfuzz.models.common.transformers_models import takes_tensors
from tensorfuzz.models.huggingface.architectures import Architecture, architecture_of
from tensorfuzz.models.huggingface.sentences import sentence_head
from tensorfuzz.models.torch.tensors import weight_types, working_device
from tensorfuzz.sdk.copies import unconverted_layers

# An encoder's file often still holds what it was pre-trained with.
_REMAINS = re.compile(r"^(cls\.|lm_head\.|vocab_)|position_ids$")
_TOKENISER_FILES = (
    "tokenizer_config.json",
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
)
_ACCEPT = 'To accept that, set the model\'s task = "encoder".'


class Request(NamedTuple):
    source: str
    task: str | None
    precision: str | None
    device: str
    allow_code: bool
    partner: ModelInfo | None
    """The model that this one is the reference of."""


class Loaded(NamedTuple):
    model: Any
    task: str
    processor: Any
    """Makes the model's inputs. None if the folder has none."""
    tokenizer: Any
    """For a model that reads or writes text."""
    export: ModelInfo | None
    """The partner, if that stands for one pass of this model."""
    unchecked: tuple[str, ...]
    loader: str
    """The class of transformers that loaded it."""
    is_a_part: bool
    """It is the encoder of the model that was loaded."""


def load(request: Request, note: Callable[[str], None]) -> Loaded:
    source, place = request.source, working_device(request.device)
    with _loading(request):
        config = transformers.AutoConfig.from_pretrained(
            source, trust_remote_code=request.allow_code
        )
        architecture = architecture_of(config, request.task, request.partner)
        model, report = architecture.kind.from_pretrained(
            source,
            dtype=request.precision or "auto",
            trust_remote_code=request.allow_code,
            weights_only=not request.allow_code,
            output_loading_info=True,
        )
        processor, tokenizer = _processors(request, architecture)
    task = architecture.task
    _check_weights(model, architecture, report["missing_keys"], source)
    if model.main_input_name != architecture.main_input:
        raise ConfigError(f"{source} does not name its architecture. Give it as a PyTorch module.")
    if request.precision and (
        unconverted := unconverted_layers(request.precision, weight_types(model))
    ):
        # That is how transformers itself runs this model in that type.
        count, name = len(unconverted), min(unconverted)
        note(f"transformers keeps {count} weights out of {request.precision}, such as {name}.")
    unchecked = tuple[str, ...]()
    is_a_part = task == "encoder" and model.config.is_encoder_decoder and hasattr(model, "decoder")
    if is_a_part:
        model = model.get_encoder()
    elif task == "encoder" and request.task is None and not config.is_encoder_decoder:
        unchecked = _lost_head(model, architecture, report["unexpected_keys"])
    if task == "encoder" and architecture.main_input == "input_ids":
        unchecked += _add_sentence_head(model, request)
    export = request.partner if takes_tensors(request.partner) else None
    model, loader = model.to(place).eval(), architecture.kind.__name__
    return Loaded(model, task, processor, tokenizer, export, unchecked, loader, is_a_part)


@contextmanager
def _loading(request: Request) -> Iterator[None]:
    try:
        with quiet():
            yield
    except Exception as error:  # From the hub's client, the file formats or the model's own code.
        if not request.allow_code and "trust_remote_code" in str(error):
            raise ConfigError(
                f"{request.source} comes with code of its own. If you trust it, set "
                "allow_code = true."
            ) from error
        reason = str(error).strip().partition("\n")[0]
        raise ConfigError(f"Cannot load {request.source}: {reason}") from error


def _processors(request: Request, architecture: Architecture) -> tuple[Any, Any]:
    """Seeds that are tensors already need none, so a folder may lack them."""
    source, main_input = request.source, architecture.main_input
    is_text = main_input == "input_ids"
    processor = tokenizer = None
    writes_text = architecture.task in ("causal", "seq2seq", "ctc")
    if (is_text or writes_text) and _has_any(source, _TOKENISER_FILES):
        tokenizer = load_processor(source, "input_ids", request.allow_code)
    # Without its words, transformers makes up a tokeniser that knows none.
    if tokenizer is not None and len(tokenizer) <= len(set(tokenizer.all_special_tokens)):
        tokenizer = None
    if writes_text and tokenizer is None:
        raise ConfigError("it has no tokeniser. Save one there with save_pretrained().")
    if not is_text and _has_any(source, ("preprocessor_config.json", "processor_config.json")):
        processor = load_processor(source, main_input, request.allow_code)
    return tokenizer if is_text else processor, tokenizer


def _has_any(source: str, names: Collection[str]) -> bool:
    find = transformers.utils.cached_file
    return any(find(source, name, _raise_exceptions_for_missing_entries=False) for name in names)


def _check_weights(
    model: Any, architecture: Architecture, missing: Collection[str], source: str
) -> None:
    """transformers fills in missing weights with random numbers."""
    # Speech is masked only in training.
    missing = [key for key in missing if "masked_spec_embed" not in key]
    if architecture.task == "encoder" and any(key.startswith("pooler.") for key in missing):
        model.pooler, missing = None, [key for key in missing if not key.startswith("pooler.")]
    if missing:
        has_encoder = architecture.task == "forward"
        advice = ' To test it without its head, set task = "encoder".' if has_encoder else ""
        raise ConfigError(f"{source} lacks the weights {min(missing)!r}, which it needs.{advice}")


def _lost_head(model: Any, architecture: Architecture, unused: Collection[str]) -> tuple[str, ...]:
    lost = [key for key in unused if not _REMAINS.search(key)]
    if type(model).__name__ == architecture.name or not (lost or architecture.has_a_head):
        return ()
    weights = f", which has the weights {min(lost)!r}," if lost else ""
    return (
        f"The head of {architecture.name or 'the model'}{weights} cannot be run, so only its "
        f"encoder was tested. {_ACCEPT}",
    )


def _add_sentence_head(model: Any, request: Request) -> tuple[str, ...]:
    """Return what could not be checked."""
    try:
        head = sentence_head(request.source)
    except NotImplementedError as step:
        text = f"The sentence embedding cannot be computed, because of {step}. {_ACCEPT}"
        return () if request.task else (text,)
    if head:
        model.sentence_head = head.to(model.dtype)
    return ()


@contextmanager
def quiet() -> Iterator[None]:
    logging = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
