"""The policy that ends a failed comparison early."""

from tensorfuzz import Plan, Plugin, Progress, hookimpl

# Of `seconds`. More search cannot change the verdict, but it may name another defect.
_QUIET_SHARE = 1 / 6
# Of the executions. Where one fault took long to reach, so may the next.
_QUIET_GROWTH = 2


class Patience(Plugin):
    """Ends a comparison that has failed, once it has gone a while without a new finding."""

    _findings: int = 0
    _latest: Progress | None = None
    """When the newest finding was first seen. A resumed run starts to wait afresh."""

    @hookimpl
    def is_settled(self, plan: Plan, progress: Progress, findings: int) -> bool:
        if not plan.comparing or plan.seconds is None:
            return False
        if self._latest is None or findings > self._findings:
            self._findings, self._latest = findings, progress
        return (
            progress.seconds >= self._latest.seconds + _QUIET_SHARE * plan.seconds
            and progress.executions >= _QUIET_GROWTH * self._latest.executions
        )
