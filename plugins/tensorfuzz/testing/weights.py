"""Checks a back end's `weights`, and that its `walk` uses the ones that it is given."""

from collections.abc import Mapping

from tensorfuzz import Weight
from tensorfuzz.testing.snapshots import same, snapshot
from tensorfuzz.testing.walking import Walked, Walker, rounding_problem, sample


def checked_weights(walker: Walker) -> Mapping[str, Weight]:
    if not walker.back_end.has("weights"):
        return {}
    weights = walker.call("weights")
    is_mapping = isinstance(weights, Mapping) and all(isinstance(name, str) for name in weights)
    if not (is_mapping and all(isinstance(each, Weight) for each in weights.values())):
        raise walker.fault("must return a mapping from names to `Weight`s from weights().")
    for name, weight in weights.items():
        if problem := rounding_problem(weight.values, weight.spacing, weight.format):
            raise walker.fault(f"gave the weight {name!r}, which {problem}")
        if weight.values.dtype.kind not in "fc":
            raise walker.fault(
                f"gave the weight {name!r} as {weight.values.dtype}. Give the real numbers that it "
                "stands for, and leave out tensors that hold indices."
            )
    kept: Mapping[str, Weight] = snapshot(weights)
    if not same(kept, walker.call("weights")):
        raise walker.fault("gave other weights() when it was asked again. Keep names and values.")
    return kept


def check_substitution(walker: Walker, usual: Walked, weights: Mapping[str, Weight]) -> None:
    walker.walk({})  # A source is walked so. A low-precision copy then walks its own source.
    if not weights:
        return
    own = {name: weight.values for name, weight in weights.items()}
    if not walker.walk(own).gives(usual.outputs):
        raise walker.fault(
            "gave other outputs from walk() when it was handed its own weights(). Report each "
            "weight dequantised, and in the shape in which walk() takes it back."
        )
    first = next(iter(own))
    walker.walk({first: own[first]})  # Blame replaces one weight at a time.
    ignores = (
        "ignores {} that walk() is handed. Use `weights[name]` in the place of the stored one."
    )
    for name in sample([name for name in own if usual.is_computed_with(name)]):
        if not walker.reacts_to_weights(usual, {name: own[name]}):
            raise walker.fault(ignores.format(f"the weight {name!r}"))
    if not walker.reacts_to_weights(usual, own):
        raise walker.fault(ignores.format("each weight"))
    is_restored = same(weights, walker.call("weights")) and walker.walk().gives(usual.outputs)
    if not is_restored:
        raise walker.fault("kept the weights that walk() was handed. Use them for that call alone.")
