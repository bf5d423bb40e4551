"""Findings as one .npz file: for retraining, as seeds, or as regression inputs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorfuzz import Finding
from tensorfuzz.engine import Regressions, prefixed, stacked, write_errors, write_npz


def export(findings: Sequence[Finding], path: Path) -> None:
    facts = {
        name: np.array([getattr(finding, name) for finding in findings], "T")
        for name in ("id", "objective", "group")
    }
    for part in ("outputs", "reference"):
        facts |= prefixed(part, stacked([getattr(finding, part) or {} for finding in findings]))
    with write_errors(path):
        write_npz(path, Regressions.of(findings).arrays() | prefixed("finding", facts))
