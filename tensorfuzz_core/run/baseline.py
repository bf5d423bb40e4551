"""An accepted run, whose findings do not fail a later one unless they have grown worse."""

from dataclasses import replace

from tensorfuzz_core.config.settings import Config
from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.spec.errors import ConfigError
from tensorfuzz_core.spec.results import Finding, Result
from tensorfuzz_core.storage.reading import load_run

# Two searches do not find quite the same worst row.
_SLACK = 1.25


def load_baseline(config: Config, files: UserFiles) -> Result | None:
    if config.baseline is None:
        return None
    baseline = load_run(folder := files.of("baseline").resolve(config.baseline))
    if baseline.stop_reason not in ("executions", "seconds") or baseline.unchecked:
        raise ConfigError(f"The baseline {folder} did not search to its end. Resume it first.")
    if baseline.plan.comparing != config.compare:
        made = "`compare`" if baseline.plan.comparing else "`run`"
        raise ConfigError(f"The baseline {folder} was made by {made}, and this run is not.")
    return baseline


def with_acceptance(finding: Finding, baseline: Result | None) -> Finding:
    earlier = next((f for f in (baseline.findings if baseline else ()) if f.id == finding.id), None)
    if earlier is None:
        return finding
    if finding.severity is None or earlier.severity is None:
        return replace(finding, accepted=finding.seeds_reached <= _SLACK * earlier.seeds_reached)
    return replace(finding, accepted=finding.severity <= _SLACK * earlier.severity)
