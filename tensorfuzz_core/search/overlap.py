"""Keeps workers or threads busy, by beginning each iteration before the last one is finished."""

from tensorfuzz_core.search.loop import Iteration, Search


def iterate(search: Search) -> None:
    """Do one iteration or a few that overlap. Then none is under way, so a run can be saved."""
    budget, corpus, sizing = search.budget, search.corpus, search.scheduler.sizing
    mutants = budget.executions - corpus.seed_count
    can_overlap = search.stage.can_overlap(sizing.batch_size(mutants), corpus.view)
    size, left = sizing.pace(mutants, budget, can_overlap)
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
