"""How Ctrl-C reaches a caller in Python."""

from tensorfuzz.engine import Result


def unless_interrupted(result: Result) -> Result:
    if result.stop_reason == "interrupted":
        raise KeyboardInterrupt  # The run is saved, but it must not pass for a finished one.
    return result
