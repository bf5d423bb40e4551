"""How long the inputs of a language model may be, and how long they must get to test it."""

from tensorfuzz.sdk.decoders.interface import Decoder, SettingName

# Past these lengths a model computes in another way.
_TURNING_POINTS: tuple[SettingName, ...] = ("sliding_window", "rope_original_length")
# The longest input costs about this many tokens times weights: some seconds on two cores.
_WORK_FOR_THE_LONGEST = 7e10
_FEWEST_TOKENS, _MOST_TOKENS = 128, 4096
_NO_LIMIT = 2**31


def _number(decoder: Decoder, name: SettingName) -> int | None:
    setting = decoder.settings.get(name)
    return int(setting.value) if setting and setting.value and setting.value > 0 else None


def context_length(*decoders: Decoder) -> int:
    return min(_number(each, "context_length") or _NO_LIMIT for each in decoders)


def turning_points(*decoders: Decoder) -> list[int]:
    """Return the windows and rope limits that an input can pass."""
    points = {_number(each, name) for each in decoders for name in _TURNING_POINTS}
    return sorted(each for each in points if each and each < context_length(*decoders))


def affordable_length(*decoders: Decoder) -> int:
    affordable = int(_WORK_FOR_THE_LONGEST / max(1, *(each.weight_count for each in decoders)))
    return min(max(affordable, _FEWEST_TOKENS), _MOST_TOKENS, context_length(*decoders))
