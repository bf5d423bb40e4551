"""Hugging Face tokenisers, image processors and feature extractors, fitted to any model."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tensorfuzz import Array, Arrays, ConfigError, InputSpec, ModelInfo, Processor
from tensorfuzz.models.common.tokenising import TEXT_INPUTS, Tokeniser, characters_for, token_inputs

_SOUND_INPUTS = ("input_features", "input_values")
_MOST_PAIRS = 2**19
"""Of tokens, in one call. Attention holds a score for each pair, in each head."""


def beside(file: Path, model: ModelInfo, note: Callable[[str], None]) -> Processor | None:
    """Return what is saved with a model's file. Hub repositories keep exports one folder down."""
    folder = file.absolute().parent
    for place in (folder, folder.parent)[: 1 + (folder.name.lower() == "onnx")]:
        is_text = token_inputs(model) is not None
        files = (
            ("tokenizer.json", "tokenizer_config.json")
            if is_text
            else ("preprocessor_config.json", "processor_config.json")
        )
        if not (is_text or _media_input(model)) or not any((place / n).is_file() for n in files):
            continue
        origin = f"beside {file.name}"
        try:
            if is_text:  # Loading takes seconds, which seeds that are tokens already can save.
                load = partial(saved_tokeniser, place, origin)
                return _for_text(model, load, origin, _saved_length(place))
            return fitted_to(model, _saved(place, _media_input(model)), origin)
        except Exception as error:  # The seeds may well need none.
            note(problem := f"The processor {origin} cannot be loaded: {error}")
            return None if is_text else _refusing(model, problem)
    return None


def of_a_live_model(live: Any, model: ModelInfo, note: Callable[[str], None]) -> Processor | None:
    config = _config_of(live)
    return beside(config, model, note) if config else None


def tokeniser_of_a_live_model(live: Any) -> Any:
    if (config := _config_of(live)) is None or not config.with_name("tokenizer.json").is_file():
        return None
    return saved_tokeniser(config.parent, f"of {live.name_or_path}")


def _config_of(live: Any) -> Path | None:
    """Find what is on this machine of the folder that a Transformers model was loaded from."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    if not (source := live.name_or_path):
        return None
    config: Any = Path(source, "config.json")
    with suppress(HFValidationError):  # It was a folder, which is gone.
        config = config if config.is_file() else try_to_load_from_cache(source, "config.json")
    return Path(config) if isinstance(config, str | Path) and Path(config).is_file() else None


def _refusing(model: ModelInfo, problem: str) -> Processor:
    """Without its processor the model would take photos or sounds all the same, unnormalised."""
    main = _media_input(model) or ""

    def refuse(columns: Arrays) -> Arrays:
        raise ConfigError(
            f"{problem.rstrip('.')}. These seeds need it. Fix that, or give the model a "
            "`preprocess` function."
        )

    return _for_media(main, "a processor that cannot be loaded", None, refuse)


def _saved_length(place: Path) -> int | None:
    config = place / "tokenizer_config.json"
    return json.loads(config.read_bytes()).get("model_max_length") if config.is_file() else None


def saved_tokeniser(place: Path, origin: str) -> Any:
    try:
        return _saved(place, "input_ids")
    except Exception as error:
        raise ConfigError(f"The tokeniser {origin} cannot be loaded: {error}") from error


def _saved(place: Path, main_input: str | None) -> Any:
    if find_spec("transformers") is None:
        raise ConfigError("it needs the extra `huggingface`.")
    return load_processor(str(place), main_input, False)


def load_processor(source: str, main_input: str | None, allow_code: bool) -> Any:
    import transformers

    kinds = {"input_ids": "AutoTokenizer", "pixel_values": "AutoImageProcessor"}
    kind = getattr(transformers, kinds.get(main_input or "", "AutoFeatureExtractor"))
    return kind.from_pretrained(source, trust_remote_code=allow_code)


def fitted_to(
    model: ModelInfo, loaded: Any, origin: str, most_tokens: int | None = None
) -> Processor | None:
    """Return None if the model takes other things than the processor makes."""
    specs = model.inputs or {}
    if loaded is None:
        return None
    if hasattr(loaded, "vocab_size"):
        return _for_text(model, lambda: loaded, origin, most_tokens or loaded.model_max_length)
    rate = getattr(loaded, "sampling_rate", None)
    if (main := _media_input(model)) is None or (main in _SOUND_INPUTS) != bool(rate):
        return None
    return _for_media(
        main,
        f"the {'feature extractor' if rate else 'image processor'} {origin}",
        rate,
        lambda columns: _features(loaded, next(iter(columns.values())), specs),
    )


def _for_media(
    main: str, name: str, rate: int | None, process: Callable[[Arrays], Arrays]
) -> Processor:
    if is_sound := main in _SOUND_INPUTS:
        takes = ModelInfo(inputs={"sound": InputSpec(shape=(None,))}, sample_rate=rate)
    else:
        photo = InputSpec(shape=(None, None, 3), is_resized=True)
        takes = ModelInfo(inputs={"image": photo}, channels="last")
    is_raw = _is_sound if is_sound else _is_photo
    return Processor(
        name=name,
        takes=takes,
        suits=lambda seeds: any(map(is_raw, seeds.values())) and main not in seeds,
        process=process,
    )


def _for_text(
    model: ModelInfo, load: Callable[[], Any], origin: str, most_tokens: int | None
) -> Processor | None:
    if (roles := token_inputs(model)) is None:
        return None
    specs, most = model.inputs or {}, most_tokens if (most_tokens or 0) < 10**6 else None
    tokens = Tokeniser(load, roles, specs, most)
    takes = ModelInfo(
        inputs=TEXT_INPUTS,
        max_length=tokens.most and characters_for(tokens.most),
    )
    return Processor(
        name=f"the tokeniser {origin}",
        takes=takes,
        suits=lambda seeds: (
            any(c.dtype.kind == "T" for c in seeds.values()) and not seeds.keys() & specs.keys()
        ),
        process=tokens,
        vocabulary=tokens.vocabulary,
        lengths=None if tokens.fixed_length else tokens.lengths,
        most_rows=lambda length: max(1, _MOST_PAIRS // max(1, length) ** 2),
        mask=next((name for name, role in roles.items() if role == "attention_mask"), None),
    )


def _media_input(model: ModelInfo) -> str | None:
    specs = model.inputs or {}
    named = next((name for name in ("pixel_values", *_SOUND_INPUTS) if name in specs), None)
    shapes = [spec.shape or () for spec in specs.values()]
    is_lone_image = len(shapes) == 1 and len(shapes[0]) == 3 and shapes[0][0] == 3
    return named or ("pixel_values" if is_lone_image else None)


def _is_photo(column: Array) -> bool:
    if column.ndim != 4 or column.shape[3] != 3 or column.dtype.kind not in "iuf":
        return False
    return bool(column.min() >= 0 and column.max() <= (1 if column.dtype.kind == "f" else 255))


def _is_sound(column: Array) -> bool:
    return column.ndim == 2 and column.dtype.kind == "f" and bool(np.abs(column).max() <= 1)


def _features(processor: Any, column: Array, specs: Mapping[str, InputSpec]) -> Arrays:
    if rate := getattr(processor, "sampling_rate", None):
        made = processor(list(column.astype(np.float32)), sampling_rate=rate, return_tensors="np")
    elif _is_photo(column):
        pixels = np.rint(column * (255 if column.dtype.kind == "f" else 1)).astype(np.uint8)
        made = processor(list(pixels), input_data_format="channels_last", return_tensors="np")
    else:
        raise ConfigError(
            "An image processor takes photos as they are, from 0 to 1, and normalises them itself. "
            "Leave out the range, and the seeds' `mean` and `std`."
        )
    made = dict(made) if made.keys() & specs.keys() else {next(iter(specs)): made["pixel_values"]}
    return {
        name: np.asarray(made[name], spec.dtype) for name, spec in specs.items() if name in made
    }
