"""Coverage of generated text."""

from zlib import crc32

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Array, Arrays, Context, Plugin, hookimpl
from tensorfuzz._text import text_outputs, texts_of, words_of


class Words(Plugin):
    """A point that stands for a word which the model has not said before, or else the origin."""

    output: str | tuple[str, ...] | None = None
    """The outputs to read. Default: every text output."""

    _names: list[str] = PrivateAttr()
    _seen: set[int] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        self._names, self._seen = text_outputs(self.output, context, "coverage.output"), set()

    @hookimpl
    def cover(self, outputs: Arrays) -> Array:
        codes = []
        for text in texts_of(outputs, self._names):
            new = {crc32(word.encode()) for word in words_of(text)} - self._seen
            self._seen |= new
            codes.append(max(new, default=0))
        # The corners of a cube, so that any two words are about equally far apart.
        return np.asarray(np.array(codes)[:, None] >> np.arange(32) & 1, np.float32)

    @hookimpl
    def save_state(self) -> Arrays:
        return {"seen": np.array(sorted(self._seen), np.uint32)}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._seen = set(state["seen"].tolist())
