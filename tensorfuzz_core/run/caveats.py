"""Says what a search could not check, and whether its models can be relied on to repeat."""

from collections.abc import Iterator

import numpy as np

from tensorfuzz_core.execution.behaviour import behaviour, differing
from tensorfuzz_core.search.loop import Search

_FIRST_RECHECK = 128


def unchecked(search: Search, searching: bool) -> Iterator[str]:
    stats, executor = search.stats, search.evaluator.executor
    if search.budget.cut_seeds_short:
        yield "The time ran out before every seed was checked. Raise `seconds`."
    elif searching and not stats.any_mutant_ran:
        cause = "The budget ended before the search began: raise it"
        if stats.iterations:
            cause = "The model raised on each"
        yield f"No mutant was checked, so nothing was searched. {cause}."
    objectives = search.evaluator.objectives
    own = [text for each in objectives for text in each.component.call("unchecked") or ()]
    yield from dict.fromkeys([*map(str, own), *executor.model.info.unchecked])
    yield from executor.reference.info.unchecked if executor.reference else ()
    yield from executor.guard.unchecked()
    if not executor.model.gave_values:
        yield "The model returned no values for any row, so there was nothing to check."
    if stats.skipped:
        yield (
            f"A check was skipped on {stats.skipped:,} rows, since the reference or the row's "
            "seed raised an error. Fix that, or narrow `inputs`."
        )
    if search.findings.reproducer.ran_out_of_time and search.findings.flaky_count:
        yield "The time ran out before a failure could be confirmed. Raise `seconds`."


def recheck(search: Search, executions_before: int) -> Iterator[str]:
    """Each time that the mutants have grown fourfold, see if a seed still gives the same."""

    def fourfolds(executions: int) -> int:
        doublings = ((executions - search.corpus.seed_count) // _FIRST_RECHECK).bit_length()
        return (doublings + 1) // 2

    budget = search.budget
    if fourfolds(executions_before) == fourfolds(budget.executions) or budget.affordable(2) < 2:
        return
    first = search.evaluator.seed_run.take(np.array([0]))
    again = search.evaluator.execute(first.inputs, first.seed_ids)
    budget.spend(1)
    if changed := differing(behaviour(first), behaviour(again)):
        which, _, output = changed[0].partition("/")
        yield (
            f"The {which}'s output {output!r} has changed for the same seed, so it is random "
            "or keeps state from earlier rows. Only failures that hold alone count as findings."
        )
