"""The plugin."""

import os
from pathlib import Path

from pydantic import PositiveInt

from tensorfuzz import Context
from tensorfuzz.sdk.decoders import Decoder, DecoderBackEnd, require_memory


class Gguf(DecoderBackEnd):
    """A .gguf language model, in llama.cpp on the CPU."""

    path: Path
    threads: PositiveInt | None = None
    """Default: `OMP_NUM_THREADS`, or else one for each core."""

    def load(self, context: Context) -> Decoder:
        # Listing the plugins should not load llama.cpp.
        from tensorfuzz_gguf.decoder import GgufDecoder
        from tensorfuzz_gguf.file import read_file

        file = read_file(self.path)
        require_memory(self.path.name, file.weight_count)
        return GgufDecoder.open(file, self.threads or _default_threads())


def _default_threads() -> int:
    if (stated := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(stated):
        return int(stated)
    if hasattr(os, "sched_getaffinity"):  # A container may have fewer cores than its host.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
