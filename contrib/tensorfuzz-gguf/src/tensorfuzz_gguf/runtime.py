"""llama.cpp, through the low-level binding. It aborts the process on input that it cannot take.

This module does not import TensorFuzz, so that the trial's process starts quickly.
"""

import logging
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from tensorfuzz_gguf.graph import Watch, Watcher

VERSION = llama_cpp.__version__
_MOST_LOGITS = 2**24  # In one batch.
_LEAST_BATCH, _USUAL_BATCH = 32, 512
_FLOAT32 = llama_cpp.GGML_TYPE_F32


def be_quiet() -> None:
    """The binding prints each message whose level this logger lets through."""
    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)


class Model:
    """It is freed by `close`, or else when nothing refers to it."""

    def __init__(self, path: Path, overrides: Mapping[str, int | float]) -> None:
        llama_cpp.llama_backend_init()
        options = llama_cpp.llama_model_default_params()
        options.n_gpu_layers = 0
        # The list ends with an entry whose key is empty.
        self._overrides = (llama_cpp.llama_model_kv_override * (len(overrides) + 1))()
        for entry, (key, value) in zip(self._overrides, overrides.items(), strict=False):
            entry.key = key.encode()
            if isinstance(value, int):
                entry.tag, entry.value.val_i64 = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_INT, value
            else:
                entry.tag, entry.value.val_f64 = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_FLOAT, value
        options.kv_overrides = self._overrides
        if not (handle := llama_cpp.llama_model_load_from_file(os.fsencode(path), options)):
            raise RuntimeError("llama.cpp could not load the model")
        self._handle, self.close = (
            handle,
            weakref.finalize(self, llama_cpp.llama_model_free, handle),
        )
        self.vocabulary_size: int = llama_cpp.llama_vocab_n_tokens(self.vocabulary)

    @property
    def handle(self) -> Any:
        if not self.close.alive:
            raise RuntimeError("the model has been closed")
        return self._handle

    @property
    def vocabulary(self) -> Any:
        return llama_cpp.llama_model_get_vocab(self.handle)

    @property
    def is_decoder(self) -> bool:
        others = llama_cpp.llama_model_has_encoder, llama_cpp.llama_model_is_diffusion
        is_other = any(test(self.handle) for test in others)
        return llama_cpp.llama_model_has_decoder(self.handle) and not is_other


class Session:
    """One of llama.cpp's contexts: a cache for `size` tokens, and the buffers to compute in.

    An `exact` one has a float32 cache and no flash attention. Either would add an error of 8e-4,
    which hides a wrong epsilon. Any other has llama.cpp's defaults.
    """

    def __init__(
        self, model: Model, size: int, threads: int, exact: bool, watchers: Sequence[Watcher] = ()
    ) -> None:
        self._model, self.size, self._length = model, size, 0
        most = _MOST_LOGITS // max(1, model.vocabulary_size)
        self.batch_size = min(max(most, _LEAST_BATCH), _USUAL_BATCH, size)
        self._watch = Watch(watchers)
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = size, self.batch_size, self.batch_size
        options.n_threads = options.n_threads_batch = threads
        options.op_offload = options.offload_kqv = False
        if exact:
            options.type_k = options.type_v = _FLOAT32
            options.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        if watchers:
            options.cb_eval = self._watch.callback
        if not (handle := llama_cpp.llama_init_from_model(model.handle, options)):
            raise RuntimeError(f"llama.cpp could not make a context for {size:,} tokens")
        self._handle, self._batch = handle, llama_cpp.llama_batch_init(self.batch_size, 0, 1)
        self.close = weakref.finalize(self, _free, handle, self._batch, model)

    @property
    def is_causal(self) -> bool:
        return bool(llama_cpp.llama_get_causal_attn(self._handle))

    def clear(self) -> None:
        # The data too: a NaN that is left in the cache would get through attention's mask.
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._handle), True)
        self._length = 0

    def read(self, tokens: Sequence[int], outputs: int) -> NDArray[np.float32]:
        """Read at most `batch_size` more tokens, and return the logits of the last `outputs`."""
        batch, count, width = self._batch, len(tokens), self._model.vocabulary_size
        if not self.close.alive or not 0 < count <= self.batch_size:
            raise RuntimeError("the context is closed, or the batch is not of a size that it takes")
        if self._length + count > self.size:
            raise ValueError(f"the sequence is longer than the {self.size:,} tokens of its cache")
        if wrong := [each for each in tokens if not 0 <= each < width]:
            raise ValueError(f"there is no token {wrong[0]} in a vocabulary of {width:,}")
        batch.n_tokens = count
        for at, token in enumerate(tokens):
            batch.token[at], batch.pos[at] = int(token), self._length + at
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, 0
            batch.logits[at] = at >= count - outputs
        status = llama_cpp.llama_decode(self._handle, batch)
        self._watch.raise_any()
        if status:
            raise RuntimeError(f"llama_decode returned {status}")
        self._length += count
        if not outputs:
            return np.empty((0, width), np.float32)
        logits = llama_cpp.llama_get_logits(self._handle)
        return np.ctypeslib.as_array(logits, (outputs, width)).copy()


def _free(handle: Any, batch: Any, model: Model) -> None:
    """`model` is here only so that it outlives its context."""
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(handle)


def tokenise(model: Model, text: str, framed: bool) -> list[int]:
    data, count = text.encode(), len(text) + 8
    while True:
        tokens = (llama_cpp.llama_token * count)()
        found = llama_cpp.llama_tokenize(
            model.vocabulary, data, len(data), tokens, count, framed, True
        )
        if found >= 0:
            return list(tokens[:found])
        count = -found
