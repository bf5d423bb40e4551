"""For the tests of a plugin."""

from tensorfuzz_core.conformance.check import check_plugin

__all__ = ["check_plugin"]
