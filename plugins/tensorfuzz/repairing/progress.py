"""Shows a repair on the terminal."""

from collections.abc import Collection, Mapping

from rich.console import Console as RichConsole
from rich.filesize import decimal
from rich.text import Text

from tensorfuzz import Plan, Repair, Result, hookimpl
from tensorfuzz.reporters import verdict, wording
from tensorfuzz.reporters.console import Console

_MOST_LISTED = 12
_TELLING = ("Detail", "Cause", "Next")


class ProgressReporter(Console):
    """It is also the reporter of each search, of which it shows only the progress."""

    quiet: bool = False
    _trials: int = 0

    def begin(self, plan: Plan) -> None:
        self._console = RichConsole(stderr=True, soft_wrap=True, quiet=self.quiet)
        self._print("Repairing", plan.model)
        self._go_live()

    @hookimpl
    def on_start(self, plan: Plan) -> None:
        self._printed_at = self._latest = None

    @hookimpl
    def on_note(self, text: str) -> None:
        """The run has given them already."""

    @hookimpl
    def on_finish(self, result: Result) -> None:
        self._print("", wording.closing_line(result))

    def searching(self, number: int, rounds: int) -> None:
        self._print("Search", f"{number} of at most {rounds}, with a new random seed")
        self._go_live()

    def patched(
        self, before: Mapping[str, str], kept: Collection[str], others: Mapping[str, str]
    ) -> None:
        if new := [name for name in kept if name not in before]:
            self._print("Upcasting", _listed(new))
        if new := [name for name, what in others.items() if before.get(name) != what]:
            self._print("Changing", _listed(new))

    def keeping_all(self) -> None:
        self._print("Upcasting", "every layer, since no one is to blame, to see which are needed")

    def trying(self) -> None:
        self._trials += 1
        self._go_live()
        if self._live:
            self._live.update(Text(f"Trying version {self._trials:,}", "cyan"), refresh=True)

    def minimised(self, before: Collection[str], kept: Collection[str]) -> None:
        if gone := sorted(set(before) - set(kept)):
            inner = [name for name in kept if name not in before]
            self._print("Reverted", _listed(gone) + (f", except {_listed(inner)}" if inner else ""))

    def end(self, done: Repair) -> None:
        self.close()
        self._console.print()
        if not done.clean:
            self._print("FAIL", f"{done.reason} Nothing is written.", "bold red")
            for finding in done.left[:_MOST_LISTED]:
                self._print("Left", wording.headline(finding), "bold red")
                self._print_all(n for n in wording.finding_lines(finding) if n[0] in _TELLING)
            return
        news = (
            "A new search of the repaired model" if done.changes else "It needs no change. A search"
        )
        self._print("PASS", f"{news} is clean.", "bold green")
        for name, why in list(done.changes.items())[:_MOST_LISTED]:
            if name not in done.keep_float32:
                self._print("Changed", f"{name} {why}")
            else:
                self._print("float32", why if why.startswith(f"{name} ") else f"{name}: {why}")
        if (more := len(done.changes) - _MOST_LISTED) > 0:
            self._print("", f"and {more:,} more, which --json lists")
        errors = (verdict.share(each or 0) for each in (done.error_before, done.error_after))
        self._print("Error", "On the median seed it goes from {} to {}.".format(*errors))
        if done.seconds_before and done.seconds_after:
            times = (f"{1000 * each:.3g} ms" for each in (done.seconds_before, done.seconds_after))
            self._print(
                "Speed", "One row's time on this machine goes from {} to {}.".format(*times)
            )
        sizes = decimal(done.bytes_before or 0), decimal(done.bytes_after or 0)
        share = f"{done.narrow_share:.1%} are still in low precision"
        self._print("Weights", f"{share}. The size goes from {sizes[0]} to {sizes[1]}.")
        self._print_all(("Wrote", str(path)) for path in done.files)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6:,} more" if len(names) > 6 else "")
