"""The hooks of a back end. hookspecs.py gives the rules for all hooks."""

# mypy: disable-error-code="empty-body"

from collections.abc import Mapping, Sequence
from types import ModuleType

from numpy.typing import ArrayLike

from tensorfuzz_core.spec.arrays import Arrays
from tensorfuzz_core.spec.common_hooks import CommonSpec, hookspec
from tensorfuzz_core.spec.descriptions import ModelInfo, Processor, Vocabulary
from tensorfuzz_core.spec.exchange import Trace
from tensorfuzz_core.spec.experiments import Visit, Weight


class ModelSpec(CommonSpec):
    """A back end that runs one kind of model."""

    @hookspec
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays | ArrayLike:
        """Run a batch as the user would. Return named outputs, or one array to be named `output`.

        `layers` are hidden layers to add to the outputs, in the order that they ran; leave out any
        that did not. Let the model's own exceptions through: the engine finds the rows that caused
        them. A TensorFuzzError stops the run.
        """

    @hookspec
    def eager_options(self) -> Mapping[str, object] | None:
        """Optional. If the model is compiled, return the options with which it runs uncompiled.

        `eager` must be among them. Called before `setup`, in a run that is given no reference. The
        model with these options is then its reference.
        """

    @hookspec
    def describe(self) -> ModelInfo:
        """Optional. Say what the model takes. Called after `setup`, and after the first row."""

    @hookspec
    def trace(self, inputs: Arrays, layers: tuple[str, ...], watch: frozenset[str]) -> Trace:
        """Optional. Like `predict`, and also report what is in `watch`.

        - "risks": the same risky operations on every call.
        - "decisions": those that these rows came to.
        - "activations": as decisions of that kind. They are asked for when there is a reference.
        """

    @hookspec
    def gradient(
        self,
        inputs: Arrays,
        layers: tuple[str, ...],
        output_weights: Arrays,
        risk_weights: Arrays,
        decision_weights: Arrays,
    ) -> Arrays | None:
        """Optional. Differentiate a weighted sum of outputs, headrooms and distances, by each
        float input.

        Each weight has the shape of what it weighs, and a missing one is zero. Those of a decision
        are for its first few branches. Return None if this model has no gradients.
        """

    @hookspec
    def explain(
        self, inputs: Arrays, layers: tuple[str, ...], outputs: tuple[str, ...]
    ) -> Mapping[str, str] | None:
        """Optional. Name the operations that made the NaNs and infinities in these `outputs`.

        Return, first to last, a name for each and a line that says what went wrong there. Findings
        are grouped by the name, so keep it the same from run to run. The batch is a few rows that
        failed. Return None if this model cannot be explained, and it is not asked again.
        """

    @hookspec
    def in_float64(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        """Optional. Like `predict`, but in float64, to find the true value of a NaN or infinity."""

    @hookspec
    def verify(self, batches: Sequence[Arrays]) -> None:
        """Optional. Check on a few seeds that this is the model that was asked for.

        Called once, before the search. Raise ConfigError to refuse.
        """

    @hookspec
    def remark(self, inputs: Arrays) -> str | None:
        """Optional. Add a sentence to the detail of a finding, which is the batch's first row."""

    @hookspec
    def processor(self, model: ModelInfo) -> Processor | None:
        """Optional. Offer a tokeniser or the like to `model`: this one, or the other of a pair."""

    @hookspec
    def vocabulary(self) -> Vocabulary | None:
        """Optional. Return the words and special tokens of a model that takes text."""

    @hookspec
    def thresholds(self, inputs: Arrays) -> Arrays | None:
        """Optional. Given some seeds, return the input values at which the answer can jump.

        Each input has an array of rows. NaN fills those of an element that has fewer values.
        """

    @hookspec
    def weights(self) -> Mapping[str, Weight]:
        """Optional. Return the stored tensors that hold real numbers, quantised or not."""

    @hookspec
    def walk(self, inputs: Arrays, weights: Arrays | None, visit: Visit | None) -> Arrays:
        """Optional. Like `predict`, but an operation at a time, in float32, rounding nothing.

        Raise NotImplementedError, with the reason, for a model that cannot be run so.

        - `weights`: values to use in place of some of `weights()`. With None the model is as it is
          stored. Otherwise a low-precision copy may walk the model that it was made from.
        - `visit(step, value)`: call it with each result, and go on with the array that it returns.
        """

    @hookspec
    def decoder(self) -> object | None:
        """Optional. If this is a language model, return it as a `tensorfuzz.sdk.decoders.Decoder`.

        Its `traits` must then include "decoder". The objectives for those feed it themselves.
        """

    @hookspec
    def inspector(self) -> object | None:
        """Optional. Return a `tensorfuzz.sdk.inspection.Inspector`, to check single operations."""

    @hookspec
    def unoptimised(self, inputs: Arrays) -> Arrays:
        """Optional. Like `predict`, with the runtime's optimiser switched off."""

    @hookspec
    def run_code(self, code: ModuleType, batches: Sequence[Arrays]) -> Sequence[Arrays]:
        """Optional. Like `predict` on each batch, with the model that the plain code makes.

        `code` is the `Narrowing`'s, imported. A repair is clean only if both give the same.
        """
