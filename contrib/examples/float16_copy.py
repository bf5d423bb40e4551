"""Find images that a classifier and its float16 copy label differently."""

from pathlib import Path

import tensorfuzz

DEMO = Path(__file__).parents[2] / "plugins/tensorfuzz/demo"

if __name__ == "__main__":
    result = tensorfuzz.fuzz(
        {"use": "keras", "path": DEMO / "classifier.keras", "precision": "float16"},
        DEMO / "digits.npz",
        reference=DEMO / "classifier.keras",
        inputs={"image": {"range": (-1, 1), "max_change": 0.4}},
        executions=30_000,
    )
    print(f"They disagree near {len(result.findings)} of the 10 digits.")
