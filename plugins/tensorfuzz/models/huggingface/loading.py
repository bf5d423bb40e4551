"""Loads a model with its tokeniser or processor, and with every weight that the task needs."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tensorfuzz import ConfigError
from tensorfuzz.models.common.processors import load_processor
from tensorfuzz.models.huggingface.heads import OTHER_HEADS, run_as_a_tagger
from tensorfuzz.models.numerics.precision import left_wide
from tensorfuzz.models.torch.tensors import weight_types, working_device

_CLASSES = {
    "classifier": "AutoModelForSequenceClassification",
    "encoder": "AutoModel",
    "causal": "AutoModelForCausalLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
}
_HEADS = ("ForTokenClassification", "ForQuestionAnswering", "ForMaskedLM")
# An encoder's file often still holds what it was pre-trained with.
_REMAINS = re.compile(r"^(cls\.|lm_head\.|vocab_)|position_ids$")


class Loaded(NamedTuple):
    model: Any
    task: str
    processor: Any
    """Makes the model's inputs."""
    tokenizer: Any
    """For a model that reads or writes text."""
    unchecked: tuple[str, ...]


def load(
    source: str,
    task: str | None,
    precision: str | None,
    device: str,
    allow_code: bool,
    note: Callable[[str], None],
) -> Loaded:
    place, is_task_given = working_device(device), task is not None
    try:
        with quiet():
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=allow_code)
            architecture = (config.architectures or [""])[0]
            kind, head = getattr(transformers, architecture or "PreTrainedModel", None), None
            main_input = getattr(kind, "main_input_name", "input_ids")
            if main_input == "input_ids":
                head = None if task else _head(architecture, is_known=kind is not None)
                task = task or _task(config, architecture, head, note)
                if head not in OTHER_HEADS:
                    kind = getattr(transformers, f"AutoModel{head}" if head else _CLASSES[task])
                if task == "encoder" and not head and _has_a_decoder(config, architecture):
                    kind = transformers.AutoModelForTextEncoding
            elif task == "encoder":
                kind = transformers.AutoModel
            else:
                task = _media_task(kind, architecture)
            processor = load_processor(source, main_input, allow_code)
            tokenizer = processor if main_input == "input_ids" else None
            if tokenizer is None and task in ("seq2seq", "ctc"):
                tokenizer = load_processor(source, "input_ids", allow_code)
            model, report = kind.from_pretrained(  # type: ignore[union-attr]
                source,
                dtype=precision or "auto",
                trust_remote_code=allow_code,
                weights_only=not allow_code,
                output_loading_info=True,
            )
    except Exception as error:  # From the hub's client, the file formats or the model's own code.
        if not allow_code and "trust_remote_code" in str(error):
            raise ConfigError(
                f"{source} comes with code of its own. If you trust it, set allow_code = true."
            ) from error
        reason = str(error).strip().partition("\n")[0]
        raise ConfigError(f"Cannot load {source}: {reason}") from error
    # transformers fills these with random numbers. A text encoder's pooler is never used here,
    # and speech is masked only in training.
    unused = ("pooler" if task == "encoder" and tokenizer else "", "masked_spec_embed")
    missing = [key for key in report["missing_keys"] if not any(u and u in key for u in unused)]
    if missing:
        advice = ' To test it without its head, set task = "encoder".' if head else ""
        raise ConfigError(
            f"{source} lacks the weights {min(missing)!r}, which a {task} needs.{advice}"
        )
    if model.main_input_name != main_input:
        raise ConfigError(f"{source} does not name its architecture. Give it as a PyTorch module.")
    # Without its files, transformers makes up a tokeniser that knows no words.
    if tokenizer is not None and len(tokenizer) <= len(set(tokenizer.all_special_tokens)):
        raise ConfigError(f"{source} has no tokeniser. Save one there with save_pretrained().")
    if precision and (wide := left_wide(precision, weight_types(model))):
        # That is how transformers itself runs this model in that type.
        note(f"transformers keeps {len(wide)} weights out of {precision}, such as {min(wide)}.")
    if head in OTHER_HEADS:
        run_as_a_tagger(model)
    is_bare = task == "encoder" and not (is_task_given or head)
    unchecked = _lost_head(model, architecture, report["unexpected_keys"]) if is_bare else ()
    return Loaded(model.to(place).eval(), task, processor, tokenizer, unchecked)


def _head(architecture: str, is_known: bool) -> str | None:
    """Return the end of the architecture's name, if its head can be run beside an encoder."""
    is_causal = architecture in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
    heads = _HEADS + OTHER_HEADS * (is_known and not is_causal)
    return next((each for each in heads if architecture.endswith(each)), None)


def _lost_head(model: Any, architecture: str, unused: Collection[str]) -> tuple[str, ...]:
    lost = [key for key in unused if not _REMAINS.search(key)]
    if type(model).__name__ == architecture or not (lost or re.search("For|Head", architecture)):
        return ()
    weights = f", which has the weights {min(lost)!r}," if lost else ""
    return (
        f"The head of {architecture or 'the model'}{weights} cannot be run, so only its encoder "
        'was tested. To accept that, set the model\'s task = "encoder".',
    )


def _task(config: Any, architecture: str, head: str | None, note: Callable[[str], None]) -> str:
    if head:
        note(f"{architecture} runs as an encoder. Its head is checked only for NaN and infinity.")
        return "encoder"
    if architecture.endswith("ForSequenceClassification"):
        return "classifier"
    if config.is_encoder_decoder and not architecture.endswith("EncoderModel"):
        return "seq2seq"
    if architecture in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() or "CausalLM" in architecture:
        return "causal"
    return "encoder"


def _has_a_decoder(config: Any, architecture: str) -> bool:
    """AutoModel would build the decoder too, which needs inputs of its own."""
    return bool(config.is_encoder_decoder or architecture.endswith("EncoderModel"))


def _media_task(kind: Any, architecture: str) -> str:
    if architecture.endswith("Classification"):
        return "classifier"
    return (
        "ctc"
        if architecture.endswith("ForCTC")
        else "seq2seq"
        if kind.can_generate()
        else "encoder"
    )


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
