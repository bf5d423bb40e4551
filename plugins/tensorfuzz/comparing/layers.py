"""Lines up the two models' layers, and gives the error in each."""

import numpy as np

from tensorfuzz import Arrays, LayerError
from tensorfuzz.comparing.partners import Layout, Partners, relative_error
from tensorfuzz.comparing.study import Study
from tensorfuzz.comparing.treatment import Treatment, source_values

# Unrelated layers differ by 70% or more, and so does one from its own ReLU.
_MOST_ERROR_IN_A_MATCH = 0.3


def layer_errors(study: Study, row: Arrays, seed: Arrays) -> tuple[LayerError, ...]:
    """Layers are paired on the seed, where they are most alike."""
    context, bench = study.context, study.bench
    try:
        errors: tuple[LayerError, ...] = ()
        if context.model.layers and context.reference and context.reference.layers:
            usual, found = ((bench.model.layers(r), bench.reference.layers(r)) for r in (seed, row))
            errors = _errors(study, usual[0], usual, found)
        if len(errors) < 2 and study.twin:  # One has no layers, or they are too far apart to pair.
            usual, found = (
                (_walked(study, r, True), source_values(study.bench, r)) for r in (seed, row)
            )
            errors = max(errors, _errors(study, _walked(study, seed, False), usual, found), key=len)
    except Exception as error:  # The finding stands without them.
        context.note(
            f"The two models' layers cannot be compared: {type(error).__name__}: {error!s:.300}"
        )
        return ()
    return errors


def _walked(study: Study, row: Arrays, as_written: bool) -> Arrays:
    assert study.twin is not None
    every = {*study.twin.quantisers, *study.twin.narrow} if as_written else ()
    treatment = Treatment(rounded=every, limited=every, keeps_values=True)
    study.twin.treated(row, treatment, "stored" if as_written else None)
    return {name: v for name, v in treatment.values.items() if treatment.steps[name].reads}


def _errors(
    study: Study, likest: Arrays, seed: tuple[Arrays, Arrays], found: tuple[Arrays, Arrays]
) -> tuple[LayerError, ...]:
    """`likest` holds the model's layers on the seed, in the form that is most like the source's."""

    def error(pair: tuple[Arrays, Arrays], name: str, partner: Layout) -> float | None:
        ours, theirs = pair[0].get(name), pair[1].get(partner.name)
        if (
            ours is None
            or theirs is None
            or ours.size != theirs.size
            or np.squeeze(theirs).ndim != len(partner.axes)
        ):
            return None
        if study.twin and study.twin.bounds and name == partner.name and theirs.min() == 0:
            ours = np.maximum(ours, 0)  # A folded ReLU leaves its name to the tensor before it.
        return relative_error(ours, partner.of(pair[1], ours.shape))

    partners, scored = Partners(seed[1]), []
    for name in (n for n, each in likest.items() if each.dtype.kind == "f" and each.size):
        for partner in partners.nearest(likest[name], 2):
            if (
                seed[1][partner.name].any()
                and (gap := error((likest, seed[1]), name, partner) or 0) < _MOST_ERROR_IN_A_MATCH
            ):
                scored.append(
                    (
                        gap * (0.5 if partner.name == name else 1),
                        partner.name != name,
                        name,
                        partner,
                    )
                )
        if name in seed[1] and seed[1][name].size == likest[name].size:
            # However far off, but only where values suggest no other.
            scored.append(
                (np.inf, False, name, Layout(name, tuple(range(np.squeeze(seed[1][name]).ndim))))
            )
    pairs, taken = dict[str, Layout](), set[str]()
    for _, _, name, partner in sorted(scored):
        if name not in pairs and partner.name not in taken:
            pairs[name] = partner
            taken.add(partner.name)
    return tuple(
        LayerError(
            layer=name,
            reference_layer=pairs[name].name,
            error=now,
            seed_error=error(seed, name, pairs[name]) or 0.0,
        )
        for name in seed[0]
        if name in pairs and (now := error(found, name, pairs[name])) is not None
    )
