"""The built-in searches. Each says only how it differs from the defaults."""

from typing import Any


def _each(names: str) -> dict[str, dict[str, Any]]:
    return {name: {} for name in names.split()}


# A mutator sits out where there is no column of its kind.
DEFAULTS = {
    "seeds": "drawn",
    "domains": _each(
        "usual_columns numbers one_hot named attention_mask strings categories lengths "
        "projection sizes"
    ),
    "adapters": _each("preprocess postprocess columns channels padding pairing advice"),
    "sampler": "recent",
    "mutators": _each("noise characters resize choose missing"),
    "coverage": "outputs",
    "index": "hnsw",
    "decisions": "branches",
    "scheduler": "adaptive",
    "launcher": "ray",
    "batch_size": 100,
    "objectives": _each("nonfinite crash"),
    "rules": {
        "pair": {
            "when": ["reference"],
            "unless": ["self_reference"],
            "more_objectives": _each("disagreement"),
        },
        "compiled": {"when": ["self_reference"], "more_objectives": _each("compilation")},
        "compare": {
            "when": ["compare"],
            "objectives": {
                **_each("defect overflow calibration runtime crash"),
                "batch_dependence": {"use": "twin_batch_dependence"},
                "budget": {},
                "nonfinite": {"use": "shared_nonfinite"},
            },
        },
        "compare exported decoders": {
            "when": ["compare", "exported decoder"],
            "objectives": {
                "defect": {"use": "decoder_defect"},
                "overflow": {"use": "decoder_overflow"},
                "budget": {"use": "decoder_budget"},
                "crash": {},
            },
        },
        "decoder": {"when": ["decoder"], "more_objectives": _each("cache")},
    },
    "policies": {
        "pair": "references",
        "diagnose": "blame",
        "is_settled": "patience",
        "shrink": "towards_seed",
        "objections": "baseline",
        "search_around": "moved_edges",
        "journal": "journalling",
        "upgrade": "migrations",
    },
    "repair": "repair",
    "reporters": _each("html console"),
    "quiet": {"TF_CPP_MIN_LOG_LEVEL": "3"},
    "thread_variables": ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"),
}
GUIDED = {
    "sampler": "promising",
    "mutators": _each(
        "jitter sparse fill copy push rescale splice momentum integer gradient solve "
        "warp tone blur patch characters scramble words dictionary length "
        "resize choose missing threshold unicode tokens"
    ),
    "objectives": _each("nonfinite crash batch_dependence"),
    "rules": {"generated text": {"when": ["text_output"], "coverage": "words"}},
    "batch_size": None,
}
RANDOM = {"sampler": "uniform", "coverage": None, "index": None}
WALK = {"index": "blind"}
