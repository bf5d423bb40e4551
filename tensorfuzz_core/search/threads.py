"""Makes a large batch's mutants in the background, on the cores that a quick model leaves idle."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tensorfuzz_core.host.component import Component
from tensorfuzz_core.spec.exchange import Corpus

_BLOCK_BYTES = 2**21  # In a smaller block, the threads would mostly wait for each other's Python.
_MOST_THREADS = 3


def may_thread(mutator: Component) -> bool:
    runs_the_model = mutator.wants("mutate", "gradient") or mutator.wants("mutate", "measure")
    return not runs_the_model and bool(mutator.call("is_thread_safe"))


def block_size(corpus: Corpus) -> int:
    """It never depends on the number of cores, so neither do the mutants."""
    return -(-_BLOCK_BYTES // sum(column[:1].nbytes for column in corpus.inputs.values()))


def blocks_of(rows: slice, corpus: Corpus) -> Iterator[slice]:
    size = block_size(corpus)
    return (slice(at, min(at + size, rows.stop)) for at in range(rows.start, rows.stop, size))


def in_background(tasks: list[Callable[[], None]]) -> Callable[[], None]:
    """Return a function that waits for the tasks, and meanwhile does those not yet begun."""
    threads = ThreadPoolExecutor(max(1, min((os.cpu_count() or 1) - 1, _MOST_THREADS)))
    futures = {threads.submit(task): task for task in tasks}
    threads.shutdown(wait=False)

    def wait_for_tasks() -> None:
        for future, task in reversed(futures.items()):
            if future.cancel():
                task()
            else:
                future.result()

    return wait_for_tasks
