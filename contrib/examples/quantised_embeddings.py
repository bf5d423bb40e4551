"""Find sentences that MiniLM's quantised ONNX export embeds unlike its float one.

It downloads Xenova/all-MiniLM-L6-v2, and needs the extras `onnx` and `huggingface`.
"""

from typing import Any

import click
import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

import tensorfuzz
from tensorfuzz import Array, Arrays, Verdict

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LEAST_COSINE = 0.975
SENTENCES = [
    "How do I reset my password?",
    "The parcel arrived two days late.",
    "Is there a train to the airport after midnight?",
    "This soup needs more salt.",
    "Interest rates rose again in March.",
]


def embedding(outputs: Arrays, inputs: Arrays) -> Arrays:
    total = (outputs["last_hidden_state"] * inputs["attention_mask"][..., None]).sum(axis=1)
    return {"embedding": total / np.linalg.norm(total, axis=1, keepdims=True)}


def cosine(outputs: Arrays, reference: Arrays) -> Array:
    return np.asarray((outputs["embedding"] * reference["embedding"]).sum(axis=-1))


def drifts(outputs: Arrays, reference: Arrays, seed_ids: Array) -> Verdict:
    gap = 1 - cosine(outputs, reference)
    return Verdict(failed=gap > 1 - LEAST_COSINE, closeness=gap, severity=gap, group=seed_ids)


@click.command(help=__doc__)
@click.option("--executions", default=10_000, show_default=True)
def main(executions: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)

    def tokenise(text: list[str]) -> Any:
        return tokenizer(text, padding=True, return_token_type_ids=True, return_tensors="np")

    def export(file: str) -> dict[str, Any]:
        path = hf_hub_download(REPOSITORY, f"onnx/{file}")
        # The search is for drift, so watching the logs and roots would only slow it down.
        options = {"preprocess": tokenise, "postprocess": embedding, "risky_operations": False}
        return {"path": path, **options}

    result = tensorfuzz.fuzz(
        export("model_quantized.onnx"),
        {"text": SENTENCES},
        reference=export("model.onnx"),
        inputs={"text": {"max_change": 6}},
        objectives={"drifts": {"use": drifts}, "disagreement": {"enabled": False}},
        executions=executions,
    )
    for finding in result.findings:
        similarity = cosine(finding.outputs, finding.reference or {})
        print(f"cosine {similarity:.3f}: {str(finding.inputs['text'])!r}")


if __name__ == "__main__":
    main()
