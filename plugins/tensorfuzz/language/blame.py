"""Says why a twin's logits are not the source's: a setting, a tensor or a layer."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from tensorfuzz import Diagnosis
from tensorfuzz.language import layers, settings
from tensorfuzz.language.logits import errors_between, one_pass
from tensorfuzz.language.network import NetworkCheck
from tensorfuzz.language.pair import Pair
from tensorfuzz.language.twin import Twin
from tensorfuzz.language.weights import Recovered
from tensorfuzz.metrics.gaps import percent
from tensorfuzz.sdk.decoders import Tokens

_MOST_NAMED = 4
_MOST_UNSEEN = 0.25  # Of a tensor's rows. A fused tensor's queries are a third of it or more.
_NO_LAYER = "No layer is seen to differ in one pass. A long input also goes through the cache."
_CONVERT_AGAIN = "Convert the model again from its source, and check the converter at that place."


def damaged_tensors(twin: Twin) -> dict[str, str]:
    """Return those that hold a source's tensor, but not all of it, each with what is wrong."""
    return {
        name: each.damage or f"has {len(each.damaged):,} rows that are not the source's"
        for name, each in twin.tensors.items()
        if each.sources and len(each.damaged)
    }


def surely_damaged(twin: Twin) -> dict[str, str]:
    """Return those that are wrong though no seed shows it, as a rare token's or expert's rows are.

    A converter may scale a whole tensor, or a fused part of one, and make up for that elsewhere.
    """
    tensors = twin.tensors
    return {
        name: damage
        for name, damage in damaged_tensors(twin).items()
        if len(tensors[name].damaged) <= _MOST_UNSEEN * tensors[name].rows
        or (tensors[name].is_rounded and len(tensors[name].damaged) < tensors[name].rows)
    }


def of_weights(damaged: Mapping[str, str]) -> Diagnosis:
    return Diagnosis(
        kind="defect", culprits=tuple(damaged), cause=_listed(damaged), advice=_CONVERT_AGAIN
    )


def of_logits(pair: Pair, check: NetworkCheck, tokens: Tokens) -> Diagnosis:
    """`tokens` end where the logits part."""
    twin = pair.twin
    assert twin is not None
    suspects = settings.in_arithmetic(pair.model, pair.source)
    for each in suspects:
        if _mends(pair, twin, each, tokens, check):
            return Diagnosis(
                kind="defect",
                culprits=(each.ours.key,),
                cause=f"{each}. With that value the logits agree.",
                advice=f"Set {each.ours.key} as the source has it.",
            )
    ours, theirs = twin.decoder.states(tokens), pair.source.states(tokens)
    departure = layers.first_departure(ours, theirs, check.tolerance, pair.model.noise)
    tensors = damaged_tensors(twin) | dict(_out_of_order(twin.tensors))
    sentences, culprits = [], list[str]()
    if departure:
        layer, match = departure
        where = "outside the layers" if layer is None else f"in layer {layer}"
        sentences.append(
            f"The first result to differ is {where}: {match.ours} is {percent(match.error)} off "
            f"the source's {match.theirs}."
        )
        culprits = [match.ours]
        tensors |= dict(_misplaced(twin.tensors, layer))
        if not tensors and layer is not None:
            lacking = (name for name in twin.missing if layers.layer_in(name) == layer)
            tensors = dict.fromkeys(lacking, "is in the source, and not in the model")
    sentences += [_listed(tensors)] if tensors else []
    sentences += [f"{str(each)[0].upper()}{str(each)[1:]}." for each in suspects]
    return Diagnosis(
        kind="defect",
        culprits=(*culprits, *tensors, *(each.ours.key for each in suspects)),
        cause=" ".join(sentences) or _NO_LAYER,
        advice=_CONVERT_AGAIN,
    )


def _mends(
    pair: Pair, twin: Twin, suspect: settings.Difference, tokens: Tokens, check: NetworkCheck
) -> bool:
    if (mended := twin.decoder.with_setting(suspect.name, suspect.theirs.value)) is None:
        return False
    try:
        errors = errors_between(one_pass(mended, tokens), one_pass(pair.source, tokens))
    finally:
        mended.close()
    return bool((errors <= check.limits(len(errors))).all())


def _misplaced(tensors: Mapping[str, Recovered], layer: int | None) -> Iterator[tuple[str, str]]:
    """Yield a layer's tensors that are unlike those of the same role in the other layers."""
    roles = {name: re.sub(r"\d+", "", name) for name in tensors}
    for name, own in tensors.items():
        if layer is None or layers.layer_in(name) != layer:
            continue
        others = [tensors[n] for n in tensors if roles[n] == roles[name] and n != name]
        known = [each for each in others if each.sources]
        orders = Counter(np.asarray(each.origins).tobytes() for each in known)
        if not own.sources and known:
            yield name, "is none of the source's tensors"
        elif elsewhere := [n for n in own.sources if layers.layer_in(n) not in (layer, None)]:
            # Fresh norms are alike in every layer, so only a matrix shows where it is from.
            if own.is_matrix:
                yield name, f"holds the source's {elsewhere[0]}"
        elif known and own.form not in (each.form for each in known):
            yield name, f"holds the source's {own.form}, and the other layers {known[0].form}"
        elif known and not len(own.damaged) and np.asarray(own.origins).tobytes() not in orders:
            yield name, "has its rows in another order than in the other layers"


def _out_of_order(tensors: Mapping[str, Recovered]) -> Iterator[tuple[str, str]]:
    """Outside the layers, a matrix's rows stand for tokens or positions, and keep their order."""
    for name, each in tensors.items():
        moved = np.flatnonzero((each.origins >= 0) & (each.origins != np.arange(each.rows)))
        is_of_no_layer = all(layers.layer_in(n) is None for n in each.sources)
        if each.is_matrix and is_of_no_layer and moved.size:
            more = f", and {moved.size:,} rows in all are out of place" if moved.size > 1 else ""
            yield name, f"row {moved[0]} holds the source's row {each.origins[moved[0]]}{more}"


def _listed(tensors: Mapping[str, str]) -> str:
    named = [f"{name}: {damage}." for name, damage in list(tensors.items())[:_MOST_NAMED]]
    more = len(tensors) - len(named)
    return " ".join(named) + f" So are {more:,} more tensors wrong." * bool(more)
