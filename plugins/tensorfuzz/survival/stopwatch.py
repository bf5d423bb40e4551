"""Times a process by what it would take on an idle machine."""

import time
from contextlib import suppress

import psutil

from tensorfuzz.survival.processes import family, states

# In these states a thread is waiting for a core or the disk, or has been paused.
_HELD_UP = {"running", "disk-sleep", "stopped", "tracing-stop"}
_LONGEST_LAP = 1.0  # After a longer one, whoever reads the watch was paused too.


class Stopwatch:
    """Counts the time that a process, with its children, spends computing or asleep."""

    def __init__(self, pid: int) -> None:
        self._pid, self._seconds = pid, 0.0
        self._read_at, self._used = time.monotonic(), dict[int, float]()

    def read(self) -> float:
        """Call this at least once a second."""
        now, used, is_held_up = time.monotonic(), dict[int, float](), False
        for process in family(self._pid):
            with suppress(psutil.Error):
                used[process.pid] = sum(process.cpu_times()[:2])
                is_held_up = is_held_up or not _HELD_UP.isdisjoint(states(process))
        lap = min(now - self._read_at, _LONGEST_LAP)
        computed = sum(total - self._used.get(pid, total) for pid, total in used.items())
        self._seconds += min(lap, computed) if is_held_up else lap
        self._read_at, self._used = now, used
        return self._seconds
