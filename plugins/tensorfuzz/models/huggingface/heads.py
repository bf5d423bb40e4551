"""Makes a text model with another head run as a tagger does, which gives logits for each token."""

from typing import Any

import torch

# These heads need nothing but one text.
OTHER_HEADS = (
    "ForMultipleChoice",
    "ForNextSentencePrediction",
    "ForPreTraining",
    "ForQuestionAnsweringSimple",
    "DoubleHeadsModel",
    "WithLMHeadModel",
)


def run_as_a_tagger(model: Any) -> None:
    if type(model).__name__.endswith("ForMultipleChoice"):
        model.register_forward_pre_hook(_as_one_choice, with_kwargs=True)
    model.register_forward_hook(_as_logits, with_kwargs=True)


def _as_one_choice(model: Any, arguments: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return arguments, {n: v.unsqueeze(1) if torch.is_tensor(v) else v for n, v in named.items()}


def _as_logits(model: Any, arguments: Any, named: dict[str, Any], result: Any) -> dict[str, Any]:
    """Each token is given its row's least and greatest results, which show any NaN or infinity."""
    rows, *_, tokens = named["input_ids"].shape
    results = [each.reshape(rows, -1) for each in result.values() if torch.is_tensor(each)]
    ends = torch.stack([end for each in results for end in (each.amin(1), each.amax(1))], dim=1)
    logits = ends.unsqueeze(1).expand(rows, tokens, -1)
    return {"logits": logits, "hidden_states": result.hidden_states}
