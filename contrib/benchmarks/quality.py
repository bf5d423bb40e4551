"""Say in about three minutes whether a change has cost search quality.

It repeats the default search's accepted trials, and exits 1 if they now take more executions than
chance explains.
"""

from pathlib import Path

import click
import numpy as np

import tables
import trials
from contenders import Job, files_by_case

_HERE = Path(__file__).parent
_ACCEPTED = _HERE / "quality.jsonl"
_BUDGET, _TRIALS = trials.Budget(executions=30_000, seconds=600), 6


@click.command(help=__doc__)
@click.option("--accept", is_flag=True, help="Make these trials the accepted ones.")
def main(accept: bool) -> None:
    files = files_by_case(_HERE / "cases") | files_by_case(_HERE / "decision_cases", ("faults",))
    now = {
        case: [Job(file, case, "guided", False, _BUDGET, seed).run() for seed in range(_TRIALS)]
        for case, file in files.items()
    }
    if accept:
        kept = (
            (c, trials.Trial(t.found, t.executions, 0)) for c, done in now.items() for t in done
        )
        _ACCEPTED.write_text("".join(f"{trials.as_line('guided', *each)}\n" for each in kept))
    before = trials.read(_ACCEPTED)["guided"]
    changes = {
        case: tables.log_ratios(done, before[case], _BUDGET.executions)
        for case, done in now.items()
        if case in before
    }
    for case, change in changes.items():
        click.echo(f"{case:<40}{np.exp(np.mean(change)):6.2f}")
    ratio, low, high = tables.geometric_mean([each for own in changes.values() for each in own])
    click.echo(f"The search takes {ratio:.2f} times the executions ({low:.2f} to {high:.2f}).")
    if low > 1:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
