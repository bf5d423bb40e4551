"""What the key `lengths` of an input means, for its domain and for its check."""

from tensorfuzz import InputConfig


def padded_axis(limits: InputConfig) -> int:
    """Return the first axis of a row that `shape` names, or else its first."""
    return next((at for at, side in enumerate(limits.shape or ()) if isinstance(side, str)), 0)
