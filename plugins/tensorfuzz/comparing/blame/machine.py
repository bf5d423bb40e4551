"""The CPU and the libraries that a verdict was reached with."""

import platform
import re
import sys
from pathlib import Path
from typing import Any

_LIBRARIES = "onnxruntime onnx ai_edge_litert torch transformers tensorflow keras sklearn numpy"
# These decide which integer and half-precision kernels a runtime takes.
_FEATURES = re.compile(r"avx2|avx512f|\w*vnni|amx_int8|\w*bf16|avx512_fp16|asimddp|i8mm")


def machine() -> dict[str, Any]:
    text = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    name = re.search(r"^model name\s*: (.*)", text, re.MULTILINE)
    loaded = {each: sys.modules.get(each) for each in _LIBRARIES.split()}
    return {
        "cpu": name[1] if name else platform.processor() or platform.machine(),
        "features": sorted(filter(_FEATURES.fullmatch, set(text.split()))),
        "versions": {
            each: str(m.__version__)
            for each, m in loaded.items()
            if hasattr(m, "__version__") and m
        },
    }
