"""The reporter that talks to the terminal."""

from collections.abc import Iterable

from pydantic import Field, PrivateAttr
from rich.console import Console as RichConsole
from rich.live import Live
from rich.text import Text

from tensorfuzz import Finding, Plan, Plugin, Progress, Result, hookimpl
from tensorfuzz.reporters import coverage, verdict, wording

_MOST_DETAILED = 5
_PREPARING_LINES = 4
_MOST_APPROACHES = 8
_TONES = {"PASS": "bold green", "FAIL": "bold red", "NO VERDICT": "bold yellow"}
_TASKS = {
    "resume": "going on from the last checkpoint",
    "replay": "trying the run's failures again",
    "shrink": "shrinking the run's findings",
}


class Console(Plugin):
    """Shows the plan, progress and findings on stderr: live on a terminal, else as plain lines."""

    interval: float = Field(default=5, gt=0)
    """Seconds between progress lines when stderr is not a terminal."""

    _console: RichConsole = PrivateAttr()
    _live: Live | None = None
    _printed_at: float | None = None
    _latest: Progress | None = None
    _prepared: tuple[str, int] | None = None

    @hookimpl
    def on_preparing(self, task: str, share: float) -> None:
        if (reached := (task, int(_PREPARING_LINES * share))) != self._prepared:
            self._console, self._prepared = RichConsole(stderr=True, soft_wrap=True), reached
            self._print("Preparing", f"{task}: {share:.0%}")

    @hookimpl
    def on_start(self, plan: Plan) -> None:
        self._console = RichConsole(stderr=True, soft_wrap=True)
        self._printed_at = self._latest = None
        self._print_all(wording.plan_lines(plan))
        if doing := _TASKS.get(plan.task):
            self._print("Now", doing)
        self._go_live()

    def _go_live(self) -> None:
        console = self._console
        if console.is_terminal and not (console.is_dumb_terminal or self._live):
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()

    @hookimpl
    def on_note(self, text: str) -> None:
        self._print("Note", text, "yellow")

    @hookimpl
    def on_progress(self, progress: Progress) -> None:
        self._latest = progress
        if self._live:
            self._live.update(Text(wording.progress_line(progress), "cyan"), refresh=True)
        elif self._printed_at is None:  # A resumed run's clock does not start at 0.
            self._printed_at = progress.seconds
        elif progress.seconds - self._printed_at >= self.interval:
            self._print_progress()

    @hookimpl
    def on_failure(self, plan: Plan) -> None:
        if plan.comparing:
            text = "The model cannot ship. Looking for the cause, and for other faults."
            self._print("FAIL", text, _TONES["FAIL"])

    @hookimpl
    def on_finding(self, finding: Finding) -> None:
        self._print("Found", wording.headline(finding), "bold red")

    @hookimpl
    def on_finish(self, result: Result) -> None:
        self.close()
        searched = result.plan.task in ("search", "resume")
        if searched:
            self._print_progress()
        tone = _TONES[verdict.verdict(result)]
        if result.plan.comparing:
            self._console.print()
            self._print(verdict.verdict(result), verdict.reason(result), tone)
        self._print_findings(result)
        self._print_all(coverage.lines(result) if searched else ())
        if result.plan.comparing:
            self._print_all(verdict.error_lines(result))
            self._print_all(verdict.ranking_lines(result))
            for text in verdict.warnings(result):
                self._print("Warning", text, "yellow")
            self._print_all(verdict.method_lines(result))
        else:
            nearest = (
                result.approaches[:_MOST_APPROACHES] if searched and not result.findings else ()
            )
            self._print_all(("Nearest", wording.approach_line(each)) for each in nearest)
            self._print("Result", wording.closing_line(result), tone)
        if result.clean:
            self._print("", "That is evidence about the inputs tried, not a proof.")
        if result.run_dir:
            if (result.run_dir / wording.REPORT).exists():
                self._print("Report", str(result.run_dir / wording.REPORT))
            if result.findings or result.flaky:
                self._print("Replay", wording.command("replay", result.plan))
            if not wording.finished(result):
                self._print("Go on", wording.command("resume", result.plan))

    @hookimpl
    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _print_findings(self, result: Result) -> None:
        said = set[tuple[str, str]]()
        for label, findings in (("Finding", result.findings), ("Flaky", result.flaky)):
            for finding in findings[:_MOST_DETAILED]:
                self._console.print()
                extent = wording.extent(finding, result.plan)
                self._print(label, f"{wording.headline(finding)} ({extent})", "bold red")
                for line in wording.finding_lines(finding):
                    if line not in said:
                        self._print(*line)
                    elif line[0] == "Cause":
                        self._print("Cause", "the same as above")
                    said |= {line} if line[0] in ("Cause", "Next") else set()
            if len(findings) > _MOST_DETAILED:
                self._print(label, f"and {len(findings) - _MOST_DETAILED:,} more", "bold red")
        self._console.print()
        if result.flaky:
            self._print(
                "Note", "Flaky failures did not repeat every time when run alone.", "yellow"
            )

    def _print_progress(self) -> None:
        if self._latest:
            self._print("Progress", wording.progress_line(self._latest))
            self._printed_at, self._latest = self._latest.seconds, None

    def _print_all(self, lines: Iterable[tuple[str, str]]) -> None:
        for label, text in lines:
            self._print(label, text)

    def _print(self, label: str, text: str, style: str = "bold") -> None:
        # Names and outputs are the user's text: never markup, and never escape codes.
        self._console.print(Text.assemble((f"{label:<9} ", style), wording.shown(text, keep="")))
