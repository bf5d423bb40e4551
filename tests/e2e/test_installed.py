"""The demo, from a wheel that is installed outside the checkout."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

from support import ROOT


def test_the_demo_and_its_advice_work_from_a_built_wheel(tmp_path):
    def run(*arguments):
        path = f"{tmp_path / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            arguments, capture_output=True, text=True, env=os.environ | {"PATH": path}
        )
        assert done.returncode == 0, done.stderr
        return done

    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    (wheel,) = Path("dist").glob("*.whl")
    run(
        sys.executable, "-m", "pip", "--python", "venv", "install", "--no-deps", "--no-index", wheel
    )
    # The dependencies are borrowed. The checkout's own .pth file is not read by this route.
    (site,) = Path("venv").glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    location = run("venv/bin/python", "-c", "import tensorfuzz; print(tensorfuzz.__file__)").stdout
    assert location.startswith(str(tmp_path))

    done = run("tensorfuzz", "demo")
    (path,) = Path("runs").glob("demo-*/findings/*.npz")
    with np.load(path) as finding:
        assert not np.isfinite(finding["outputs/loss"])
        assert finding["inputs/label"] == finding["seed/label"]
        assert np.abs(finding["inputs/image"]).max() <= 1
    assert "model.py:18" in done.stderr
    assert "<img" in Path(re.search(r"runs/\S*report.html", done.stdout)[0]).read_text()
    run(*shlex.split(re.search(r"tensorfuzz replay .*", done.stdout)[0]))
    advice = re.search(r"tensorfuzz run .*:stable.*", done.stdout)[0]
    assert "no findings" in run(*shlex.split(advice), "--executions", "2000").stderr
