"""Keeps workers busy, by beginning each iteration before the last one is finished."""

from tensorfuzz_core.search.loop import Iteration, Search


def iterate(search: Search) -> None:
    """Do one iteration or, with workers, a few. Then none is under way, so a run can be saved."""
    budget, corpus = search.budget, search.corpus
    mutants = budget.executions - corpus.seed_count
    size, left = search.scheduler.sizing.pace(mutants, budget, search.stage.can_overlap)
    spare = budget.spare(size, left)
    current: Iteration | None = search.begin(size, spare)
    while current:
        left -= 1
        # The corpus is pruned only when no iteration is under way.
        has_room = len(corpus) + size <= corpus.most_rows
        following = None
        if left and current.may_overlap and has_room:
            is_over = budget.stop_reason(search.findings.count)
            following = None if is_over else search.begin(size, spare)
        search.finish(current, is_busy=following is not None)
        current = following
