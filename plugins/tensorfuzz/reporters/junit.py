"""The reporter that CI systems read."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tensorfuzz import ConfigError, Finding, Plan, Plugin, Result, hookimpl
from tensorfuzz.reporters import verdict, wording
from tensorfuzz.reporters.files import write_text

_OUTCOMES = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class JUnit(Plugin):
    """Writes JUnit XML: each finding is a case that fails, and each objective with none passes."""

    path: Path | None = None
    """Default: junit.xml in the run directory."""

    @hookimpl
    def on_loading(self, task: str, run_dir: Path | None, error: str | None) -> None:
        if self.path is None:
            return
        is_within = run_dir and self.path.resolve().is_relative_to(run_dir.resolve())
        # A stored run keeps its own verdict, and a new run's folder must stay empty.
        if is_within and (task == "resume" or not self.path.exists()):
            return
        suite = Element("testsuite", name="tensorfuzz")
        reason = f"The run did not start. {error or 'It was stopped as it loaded.'}"
        _child(_case(suite, "search", "start"), "error", message=reason)
        _write(self.path, suite, seconds=0)

    @hookimpl
    def on_start(self, plan: Plan) -> None:
        # If this run is killed, an earlier one's verdict must not stand in for it.
        self._target(plan).unlink(missing_ok=True)

    @hookimpl
    def on_finish(self, result: Result) -> None:
        suite = Element("testsuite", name=wording.shown(f"tensorfuzz: {result.plan.model}"))
        is_whole = wording.finished(result) and not result.unchecked
        for objective in result.plan.objectives:
            failures = [f for f in (*result.findings, *result.flaky) if f.objective == objective]
            for finding in failures:
                _add_failure(suite, finding, result)
            if not failures and is_whole:
                _case(suite, objective, objective)
        if not is_whole:
            _child(_case(suite, "search", "search"), "error", message=wording.closing_line(result))
        _child(suite, "system-out").text = _text(_summary(result))
        _write(self._target(result.plan), suite, result.seconds)

    def _target(self, plan: Plan) -> Path:
        if self.path:
            return self.path
        if plan.run_dir is None:
            raise ConfigError("The reporter 'junit' needs its option `path`, or a run_dir.")
        return plan.run_dir / "junit.xml"


def _write(path: Path, suite: Element, seconds: float) -> None:
    counts = {total: len(suite.findall(f"testcase/{tag}")) for total, tag in _OUTCOMES.items()}
    counts["tests"] = len(suite.findall("testcase"))
    suite.attrib |= {key: str(n) for key, n in counts.items()} | {"time": f"{seconds:.3f}"}
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    write_text(path, tostring(root, "utf-8", xml_declaration=True).decode())


def _summary(result: Result) -> Iterator[tuple[str, str]]:
    if result.plan.comparing:
        yield verdict.verdict(result), verdict.reason(result)
        yield from verdict.error_lines(result)
        yield from (("Warning", text) for text in verdict.warnings(result))
        yield from verdict.method_lines(result)
    yield from wording.plan_lines(result.plan)
    yield "Result", wording.closing_line(result)


def _add_failure(suite: Element, finding: Finding, result: Result) -> None:
    flaky = finding in result.flaky
    outcome = _child(
        _case(suite, finding.objective, finding.id),
        "skipped" if finding.accepted or (flaky and result.allow_flaky) else "failure",
        message="Flaky " * flaky + wording.headline(finding),
    )
    lines = [*wording.finding_lines(finding)]
    if result.run_dir:
        lines.append(("Replay", wording.command("replay", result.plan, finding)))
    outcome.text = _text(lines)


def _case(suite: Element, objective: str, name: str) -> Element:
    return _child(suite, "testcase", classname=f"tensorfuzz.{objective}", name=name)


def _child(parent: Element, tag: str, **attributes: str) -> Element:
    # XML cannot hold most control characters, even escaped.
    return SubElement(parent, tag, {key: wording.shown(text) for key, text in attributes.items()})


def _text(lines: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{label}: {wording.shown(text)}" for label, text in lines)
