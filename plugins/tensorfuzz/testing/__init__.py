"""For the tests of a plugin."""

from typing import Any

__all__ = ["check_plugin"]


def check_plugin(plugin: Any, kind: str | None = None, **settings: Any) -> None:
    """Raise AssertionError unless a plugin's results have the right shapes and repeat, it leaves
    its inputs alone, and it goes on from its saved state as if never stopped. A back end's
    `walk` and `weights` must also keep the rules that `compare` relies on.

    Args:
        plugin: A name, a table, a class, an instance or a function.
        kind: Such as "objective". It is needed where the hooks or the name do not tell.
        settings: Keywords of `fuzz()` for the run to try it in. By default the column is `x`, of
            shape (12, 12, 1) in [0, 1], and the model gives `logits` and has the layer `hidden`.
    """
    __tracebackhide__ = True
    # Not at the top, since every `import tensorfuzz` would pay for it.
    from tensorfuzz.testing.check import check

    check(plugin, kind, settings)
