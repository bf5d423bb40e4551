"""Lends a model that cannot take the seeds as they are a tokeniser or processor that can."""

from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.spec.descriptions import Processor


def offer_for(runner: Runner, runners: list[Runner]) -> Processor | None:
    """The other model's comes first, so that a pair is fed alike."""
    if runner.adaptation.preprocess is not None:
        return None
    for lender in sorted(runners, key=lambda each: each is runner):
        if (offer := lender.component.call("processor", model=runner.own)) is not None:
            if not isinstance(offer, Processor):
                raise lender.component.fault("must return a Processor, or None, from processor().")
            return offer
    return None
