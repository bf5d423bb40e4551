"""Loads a model and its tokeniser, with every weight that the task needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tensorfuzz import ConfigError
from tensorfuzz.models.numerics.precision import left_wide
from tensorfuzz.models.torch.tensors import weight_types, working_device

_CLASSES = {
    "classifier": "AutoModelForSequenceClassification",
    "encoder": "AutoModel",
    "causal": "AutoModelForCausalLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
}
_HEADS = ("ForTokenClassification", "ForQuestionAnswering", "ForMaskedLM")


def load(
    source: str,
    task: str | None,
    precision: str | None,
    device: str,
    allow_code: bool,
    note: Callable[[str], None],
) -> tuple[Any, Any, str]:
    """Return the model, its tokeniser and its task."""
    place = working_device(device)
    try:
        with _quiet():
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=allow_code)
            architecture = (config.architectures or [""])[0]
            head = None if task else next((h for h in _HEADS if architecture.endswith(h)), None)
            task = task or _task(config, architecture, head, note)
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                source, trust_remote_code=allow_code
            )
            model, report = getattr(
                transformers, f"AutoModel{head}" if head else _CLASSES[task]
            ).from_pretrained(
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
    # transformers fills these with random numbers. An encoder's pooler is never used here.
    missing = [key for key in report["missing_keys"] if task != "encoder" or "pooler" not in key]
    if missing:
        advice = ' To test it without its head, set task = "encoder".' if head else ""
        raise ConfigError(
            f"{source} lacks the weights {min(missing)!r}, which a {task} needs.{advice}"
        )
    if model.main_input_name != "input_ids":
        raise ConfigError(f"{source} is not a text model. Give it as a PyTorch module instead.")
    # Without its files, transformers makes up a tokeniser that knows no words.
    if len(tokenizer) <= len(set(tokenizer.all_special_tokens)):
        raise ConfigError(f"{source} has no tokeniser. Save one there with save_pretrained().")
    if precision and (wide := left_wide(precision, weight_types(model))):
        # That is how transformers itself runs this model in that type.
        note(f"transformers keeps {len(wide)} weights out of {precision}, such as {min(wide)}.")
    return model.to(place).eval(), tokenizer, task


def _task(config: Any, architecture: str, head: str | None, note: Callable[[str], None]) -> str:
    if head:
        note(f"{architecture} runs as an encoder. Its head is checked only for NaN and infinity.")
        return "encoder"
    if architecture.endswith("ForSequenceClassification"):
        return "classifier"
    if config.is_encoder_decoder:
        return "seq2seq"
    if architecture in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values() or "CausalLM" in architecture:
        return "causal"
    if "For" in architecture:
        note(f"{architecture} runs as an encoder, so its head is not tested.")
    return "encoder"


@contextmanager
def _quiet() -> Iterator[None]:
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
