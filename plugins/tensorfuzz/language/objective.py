"""What the objectives that compare two language models have in common."""

from collections.abc import Iterator

from pydantic import PrivateAttr

from tensorfuzz import Arrays, Context, Plugin, hookimpl
from tensorfuzz.language.pair import Pair, pair_of
from tensorfuzz.language.ration import Ration
from tensorfuzz.sdk.decoders import Tokens
from tensorfuzz.sdk.decoders.lengths import affordable_length


class PairObjective(Plugin):
    _pair: Pair = PrivateAttr()
    _context: Context = PrivateAttr()
    _ration: Ration = PrivateAttr()
    """All have the same, so they choose the same rows, and the pair runs each only once."""

    @hookimpl
    def setup(self, context: Context) -> None:
        self._context, self._pair = context, pair_of(context)
        self._ration = Ration(self._pair.model.weight_count)
        self._prepare()
        self._pair.users += 1

    @hookimpl
    def save_state(self) -> Arrays:
        return {**self._ration.save_state(), **self._pair.tally.save_state()}

    @hookimpl
    def load_state(self, state: Arrays) -> None:
        self._ration.load_state(state)
        self._pair.tally.load_state(state)

    @hookimpl
    def close(self) -> None:
        self._pair.users -= 1
        if not self._pair.users:
            self._pair.close()

    def explains(self, pair: Pair, tokens: Tokens) -> bool:
        """Tell whether this objective reports the logits of these tokens. It need not be set up."""
        return False

    def _prepare(self) -> None:
        """Reset the state, and learn what the seeds show."""

    def _tokens(self, row: Arrays) -> tuple[int, ...]:
        """Both networks read the source's tokens, so a tokeniser's fault stays its own."""
        return self._pair.fitted(self._pair.prompts.tokens(row)[0])

    def _to_measure(
        self, inputs: Arrays, may_sample: bool
    ) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the positions of the rows that go through the networks, and their tokens."""
        pair = self._pair
        rows = dict(enumerate(map(pair.fitted, pair.prompts.tokens(inputs))))
        if may_sample:
            surveyed = {at: tokens for at, tokens in rows.items() if tokens in pair.survey}
            longest = affordable_length(pair.model, pair.source)
            rows = self._ration.choose(list(rows.values()), longest) | surveyed
        return ((at, tokens) for at, tokens in rows.items() if tokens)
