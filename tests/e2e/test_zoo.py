"""A small slice of the zoo of real exporters, through its own command."""

import json
import subprocess
import sys
from pathlib import Path

from support import ROOT

TOOLS = ("ORT optimiser", "ORT 4 bits", "skl2onnx")


def test_each_sound_export_passes_and_each_planted_defect_is_one():
    flags = ["--only=roberta", "--only=random_forest", *(f"--tool={each}" for each in TOOLS)]
    script = ROOT / "contrib/benchmarks/zoo.py"
    subprocess.run([sys.executable, script, "zoo", "--executions=60", *flags], check=True)
    pairs = [json.loads(file.read_text()) for file in Path("zoo/verdicts").iterdir()]
    verdicts = [(sound["verdict"], "defect" in broken["kinds"]) for sound, broken in pairs]
    assert verdicts == [("PASS", True)] * len(TOOLS)
