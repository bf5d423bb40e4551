"""Find an image on which a hand-written cross-entropy is NaN, then check the repaired loss."""

from pathlib import Path

import tensorfuzz

DEMO = Path(__file__).parents[2] / "plugins/tensorfuzz/demo"


def search(loss: str) -> tensorfuzz.Result:
    return tensorfuzz.fuzz(
        f"{DEMO / 'model.py'}:{loss}",
        DEMO / "digits.npz",
        inputs={"image": {"range": (-1, 1)}},  # The labels are not listed, so they stay.
        executions=30_000,
        max_findings=1,
    )


if __name__ == "__main__":
    [finding] = search("naive").findings
    print(f"naive: the loss is {finding.outputs['loss']} after {finding.execution} executions.")
    search("stable").assert_no_findings()
    print("stable: nothing found.")
