"""The hooks of a back end for one kind of language model file."""

from pydantic import PositiveInt, PrivateAttr

from tensorfuzz import Arrays, Context, ModelInfo, Plugin, Vocabulary, hookimpl
from tensorfuzz.sdk.decoders.interface import Decoder
from tensorfuzz.sdk.decoders.runner import MAX_NEW_TOKENS, DecoderRunner


class DecoderBackEnd(Plugin):
    """A subclass adds its own options, and implements `load`."""

    max_new_tokens: PositiveInt = MAX_NEW_TOKENS
    """How much the model writes under `run`. It always takes the likeliest token."""

    _runner: DecoderRunner = PrivateAttr()

    def load(self, context: Context) -> Decoder:
        raise NotImplementedError

    @hookimpl
    def setup(self, context: Context) -> None:
        decoder = self.load(context)
        self._runner = DecoderRunner(decoder, context.comparing, self.max_new_tokens)

    @hookimpl
    def describe(self) -> ModelInfo:
        return self._runner.describe()

    @hookimpl
    def predict(self, inputs: Arrays, layers: tuple[str, ...]) -> Arrays:
        return self._runner.predict(inputs, layers)

    @hookimpl
    def vocabulary(self) -> Vocabulary | None:
        return self._runner.vocabulary()

    @hookimpl
    def decoder(self) -> Decoder:
        return self._runner.decoder

    @hookimpl
    def close(self) -> None:
        self._runner.decoder.close()
