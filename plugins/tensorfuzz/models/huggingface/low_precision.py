"""Keeps layers of a Hugging Face copy in float32, and says how to load it without TensorFuzz."""

from collections.abc import Sequence
from types import ModuleType

from tensorfuzz import Narrowing
from tensorfuzz.models.huggingface.loading import Loaded, Request, load, quiet
from tensorfuzz.models.torch.keeping import keep_float32
from tensorfuzz.models.torch.low_precision import keepable, narrowing_of
from tensorfuzz.sdk import choose_layers


def keep_layers(loaded: Loaded, request: Request, patterns: Sequence[str]) -> Narrowing:
    if kept := choose_layers(patterns, keepable(loaded.model, False)):
        full = load(request._replace(precision="float32"), lambda _: None)
        keep_float32(loaded.model, full.model, kept)
    return narrowing_of(loaded.model, False, _usage(loaded, request, kept))


def made_by(code: ModuleType, loaded: Loaded) -> Loaded:
    """Return the model that the plain code loads, with the tokeniser and the rest of `loaded`."""
    with quiet():
        model = code.load()
    if hasattr(loaded.model, "sentence_head"):  # It stands for what sentence-transformers adds.
        model.sentence_head = loaded.model.sentence_head
    return loaded._replace(model=model)


def _usage(loaded: Loaded, request: Request, kept: Sequence[str]) -> list[str]:
    trust = ", trust_remote_code=True, weights_only=False" if request.allow_code else ""
    # The checkpoint has no weights for it, so transformers would fill it with random ones.
    lacks_pooler = getattr(loaded.model, "pooler", True) is None
    part = ".get_encoder()" if loaded.is_a_part else ""
    saving = (
        "Return the encoder. `save_pretrained` on it does not write a whole model."
        if part
        else "`source` may also be a folder that the result's `save_pretrained` has written."
    )
    pooling = ["    # Pooling is not loaded here. Do it, and what follows it, in float32."]
    return [
        f"def load(source={request.source!r}):",
        f'    """{saving}"""',
        f"    from transformers import {loaded.loader}",
        "",
        "    def read(dtype):",
        f"        model = {loaded.loader}.from_pretrained(source, dtype=dtype{trust})",
        *(["        model.pooler = None"] if lacks_pooler else []),
        f"        return model{part}.to({request.device!r})",
        "",
        *(pooling if any(name.startswith("sentence_head") for name in kept) else []),
        f"    keep = {list(kept)!r}",
        f"    model = read(torch.{request.precision})",
        "    return keep_float32(model, read(torch.float32), keep) if keep else model",
    ]
