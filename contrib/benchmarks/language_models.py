"""Judges sound and broken exports of a real language model, beside their KL divergence.

    python contrib/benchmarks/language_models.py FOLDER [--executions N] [--random-seeds 0 1 2]

The files are written to FOLDER, unless they are there. They take 4 GB. Each verdict runs in a
process of its own, so that its time and its peak memory are those of the command.
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = Path(__file__).parent / "files" / "language_prompts.txt"


def judge(file: Path, source: str, seeds: Any, settings: dict[str, Any]) -> dict[str, Any]:
    started = time.monotonic()
    import tensorfuzz

    quiet = {"console": {"enabled": False}}
    result = tensorfuzz.compare(
        file, seeds, reference=f"hf://{source}", reporters=quiet, **settings
    )
    kinds = {each.kind or each.objective for each in result.findings}
    is_right = "defect" in kinds if "broken" in file.name else kinds <= {"budget"}
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return {
        "file": file.name,
        "random_seed": settings["random_seed"],
        "is_right": is_right and not (result.unchecked or result.flaky),
        "kl": round(result.measurements["budget"]["kl"], 4),
        "agreement": round(result.measurements["budget"]["top_token_agreement"], 3),
        "twin_error": result.measurements["defect"].get("share_without_rounding"),
        "findings": [[f.kind, f.group, *f.culprits[:3]] for f in result.findings],
        "least": [repr(str(*f.inputs.values()))[:40] for f in result.findings],
        "causes": [f.cause for f in result.findings],
        "executions": result.executions,
        "seconds": round(time.monotonic() - started),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
        "gigabytes": round(usage.ru_maxrss / 1e6, 2),
    }


def write_files(source: str, folder: Path) -> None:
    import language_files

    language_files.write_all(source, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source", default=SOURCE)
    parser.add_argument("--seeds", type=Path, default=PROMPTS)
    parser.add_argument("--executions", type=int, help="Default: 60 seconds for each file.")
    parser.add_argument("--random-seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", nargs="+", default=[""], help="Parts of the files' names.")
    options = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        if not (options.folder / "onnx").exists():
            pool.submit(write_files, options.source, options.folder).result()
        files = [f for kind in ("gguf", "onnx") for f in options.folder.glob(f"{kind}/*.{kind}")]
        files = sorted(each for each in files if any(part in each.name for part in options.only))
        for random_seed in options.random_seeds:
            settings = {"random_seed": random_seed, "executions": options.executions}
            for file in files:
                job = pool.submit(judge, file, options.source, options.seeds, settings)
                print(json.dumps(job.result(), ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
