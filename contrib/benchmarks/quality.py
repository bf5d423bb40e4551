"""Say in about three minutes whether a change has cost search quality.

It repeats the default search's accepted trials, and exits 1 if they now take more executions than
chance explains.
"""

from pathlib import Path

import click
import numpy as np
from scipy import stats

import trials
from contenders import Job, files_by_case

_HERE = Path(__file__).parent
_ACCEPTED = _HERE / "quality.jsonl"
_BUDGET, _TRIALS = trials.Budget(executions=30_000, seconds=600), 6


def _costs(done: list[trials.Trial]) -> np.ndarray:
    """A miss counts as four times the budget."""
    return np.log([each.executions if each.found else 4 * _BUDGET.executions for each in done])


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
    changes = {case: _costs(now[case]) - _costs(before[case]) for case in now if case in before}
    for case, change in changes.items():
        click.echo(f"{case:<40}{np.exp(change.mean()):6.2f}")
    every = np.concatenate(list(changes.values()))
    margin = stats.t.ppf(0.975, len(every) - 1) * stats.sem(every)
    low, ratio, high = np.exp(every.mean() + np.array([-margin, 0, margin]))
    click.echo(f"The search takes {ratio:.2f} times the executions ({low:.2f} to {high:.2f}).")
    if low > 1:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
