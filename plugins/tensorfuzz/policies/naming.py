"""What a finding is called once the parts that differ between two runs are taken out."""

import re

from tensorfuzz import Finding

_PLACE = re.compile(r" at [^:]+:\d+(:\w+)?")  # As in "log at model.py:18:24".


def without_place(name: str) -> str:
    return _PLACE.sub("", name)


def site_of(finding: Finding) -> tuple[str, str]:
    """It outlasts an edit above the fault. Two faults may share it."""
    return finding.objective, without_place(finding.group)


def is_by_seed(finding: Finding) -> bool:
    """Then the group tells only where the search came from."""
    return finding.group == f"seed {finding.seed_id}"
