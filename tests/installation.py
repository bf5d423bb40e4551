"""TensorFuzz as a user has it: a built wheel, in an environment outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig

from forks import run_script
from support import ROOT


class Installation:
    def __init__(self, folder):
        self.folder, venv = folder, folder / "venv"
        self._environment = os.environ | {
            "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PIP_NO_INDEX": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one the wrong way round.
        }
        self._environment.pop("PYTHONPATH", None)
        self.run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, ROOT)
        self.run(sys.executable, "-m", "venv", "--without-pip", venv)
        self.run(
            sys.executable,
            "-m",
            "pip",
            "--python",
            venv,
            "install",
            "--no-deps",
            *folder.glob("*.whl"),
        )
        # The dependencies are borrowed. The checkout's own .pth file is not read by this route.
        (site,) = venv.glob("lib/*/site-packages")
        (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        (venv / "bin/pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
        (venv / "bin/pip").chmod(0o755)
        location = self.run("python", "-c", "import tensorfuzz; print(tensorfuzz.__file__)").stdout
        assert location.startswith(str(venv))
        path = self.run("python", "-c", "import json, sys; print(json.dumps(sys.path[1:]))").stdout
        self._path, self._command = json.loads(path), venv / "bin/tensorfuzz"

    def run(self, *arguments, status=0):
        done = subprocess.run(
            list(map(str, arguments)), capture_output=True, text=True, env=self._environment
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def fork(self, program, *arguments, status=0):
        """Like `run`, for `tensorfuzz ...` or `python SCRIPT ...`, with the frameworks imported."""
        script = {"tensorfuzz": [self._command], "python": []}[program]
        done = run_script(*script, *arguments, path=self._path)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done
