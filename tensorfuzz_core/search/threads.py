"""Makes a large batch's mutants on several cores, which a quick model would leave idle."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from tensorfuzz_core.host.component import Component
from tensorfuzz_core.inputs.limits import Limits
from tensorfuzz_core.spec.arrays import Arrays, row_count

# In a smaller block, the threads would mostly wait for each other to run Python.
_BLOCK_BYTES, _MOST_THREADS = 2**21, 4


def make_in_threads(
    make: Callable[[Component, slice, int], None],
    shares: Mapping[Component, slice],
    batch: Arrays,
    limits: Limits,
) -> list[Component]:
    """Return the mutators whose rows were made. The blocks never depend on the number of cores."""
    batch_bytes = sum(column.nbytes for column in batch.values())
    if batch_bytes < _BLOCK_BYTES or not limits.is_thread_safe:
        return []
    size = -(-row_count(batch) * _BLOCK_BYTES // batch_bytes)
    chosen = {mutator: rows for mutator, rows in shares.items() if _may_share(mutator)}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        blocks = [
            threads.submit(make, mutator, slice(start, min(start + size, rows.stop)), number)
            for mutator, rows in chosen.items()
            for number, start in enumerate(range(rows.start, rows.stop, size))
        ]
        for block in blocks:
            block.result()
    return list(chosen)


def _may_share(mutator: Component) -> bool:
    runs_the_model = mutator.wants("mutate", "gradient") or mutator.wants("mutate", "measure")
    return not runs_the_model and bool(mutator.call("is_thread_safe"))
