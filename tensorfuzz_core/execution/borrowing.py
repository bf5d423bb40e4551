"""Lends a model that cannot take the seeds as they are a tokeniser or processor that can."""

from tensorfuzz_core.execution.runner import Runner
from tensorfuzz_core.spec.descriptions import Processor, Vocabulary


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


def joint_vocabulary(runners: list[Runner]) -> Vocabulary:
    """Return what either model knows, by itself or through the tokeniser that feeds it."""
    found = []
    for runner in runners:
        processor = runner.adapter.processor
        if processor and processor.vocabulary:
            found.append(processor.vocabulary() or Vocabulary())
        elif isinstance(own := runner.component.call("vocabulary") or Vocabulary(), Vocabulary):
            found.append(own)
        else:
            raise runner.component.fault("must return a Vocabulary, or None, from vocabulary().")
    return Vocabulary(
        words=tuple(dict.fromkeys(word for each in found for word in each.words)),
        special=tuple(dict.fromkeys(token for each in found for token in each.special)),
    )
