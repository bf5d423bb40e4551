"""What TensorFuzz needs of a language model's runtime, which it cannot look inside."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from tensorfuzz import Array, Weight

Tokens: TypeAlias = Sequence[int]
TokeniserStep: TypeAlias = Literal[
    "start and end tokens",
    "special tokens",
    "normaliser",
    "pre-tokeniser",
    "vocabulary",
    "merges",
    "chat template",
]
SettingName: TypeAlias = Literal[
    "context_length",
    "start_token",
    "end_tokens",
    "stop_tokens",
    "norm_epsilon",
    "rope_base",
    "rope_scale",
    "rope_original_length",
    "sliding_window",
    "experts_used",
    "attention_softcap",
    "logit_softcap",
]
"""`end_tokens` are the ids that the model calls its end token, and `stop_tokens` all those at which
its runtime stops writing. Both are frozensets. The other settings are numbers."""


class Setting(NamedTuple):
    """One piece of metadata."""

    key: str
    """What the model's own file calls it."""
    value: Any
    """None: the file does not have the key."""


@dataclass(frozen=True, kw_only=True)
class ChatTemplate:
    jinja: str
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    """The variables that it may read, such as `bos_token`."""


class Tokeniser(ABC):
    pieces: Sequence[str]
    """Each token as the vocabulary spells it, by id."""
    special: Sequence[int] = ()
    """The tokens that have a role of their own, or were added to the vocabulary."""
    merges: Sequence[str] | None = None
    """Of a byte-pair tokeniser, in order: the two pieces of each, with a space between them."""
    chat_template: ChatTemplate | None = None
    keys: Mapping[TokeniserStep, str] = {}
    """Where the model's file sets each step."""

    @abstractmethod
    def encode(self, text: str, framed: bool = True) -> list[int]:
        """Special tokens in the text count as such. `framed` adds the start and end tokens, if the
        model has its runtime add any."""

    @abstractmethod
    def decode(self, tokens: Tokens) -> str:
        """Special tokens are spelt out, and bytes that are no character become U+FFFD."""

    def is_copy_of(self, other: "Tokeniser") -> bool:
        """Tell whether this is the other one, as that one's own library saves it."""
        return False


class Decoder(ABC):
    """A language model that reads tokens from left to right, and keeps a cache as it goes."""

    tokeniser: Tokeniser | None = None
    weight_count: int
    mode: str = ""
    """The runtime, and how it is run. It is shown and recorded."""
    rounds: bool = False
    """Some weights or results are held in less than float32. Then it needs `twin`."""
    noise: float = 0
    """How far the runtime's known approximations, such as a table for GELU, move the logits even
    in float32, as a share of their spread. A defect must stand out from that."""
    takes_padding: bool = False
    """Rows of a batch may be padded on the left, and a mask says so."""
    settings: Mapping[SettingName, Setting] = {}
    """Those that this kind of file can hold."""

    @abstractmethod
    def start(self, length: int, padding: int = 0) -> None:
        """Empty the cache, for a sequence that will grow to `length` tokens after its padding."""

    @abstractmethod
    def feed(self, tokens: Tokens, last: int | None = None) -> Iterator[Array]:
        """Read the next tokens. Yield their logits, or only those of the `last` few.

        Each block is `(positions, vocabulary)` in float32, and is the caller's to keep. Keep blocks
        small, since a long input's logits take gigabytes. The caller always reads to the end.
        """

    def weights(self) -> Iterator[tuple[str, Weight]]:
        """Yield the stored tensors, dequantising one at a time."""
        raise NotImplementedError("its back end does not give its weights")

    def twin(self, weights: Iterable[tuple[str, Array]]) -> "Decoder":
        """Return the same model, metadata and runtime, with no rounding: all is in float32.

        `weights` replace stored tensors of their name and shape. They come in the order of
        `weights()`, and each is made as it is asked for. The other tensors are dequantised.
        """
        raise NotImplementedError("its back end cannot run it without its rounding")

    def states(self, tokens: Tokens) -> Mapping[str, Array]:
        """Return the last token's inner vectors, in the order of running, by the user's names for
        them. Give at least each layer's result. A name holds its layer's number, if it has one."""
        return {}

    def with_setting(self, name: SettingName, value: Any) -> "Decoder | None":
        """Return this twin with one setting changed, if it can be, to test that as a cause."""
        return None

    def jittered(self, random_seed: int) -> "Decoder | None":
        """Return this model with the last bits of its inner results varied, if it can be. That
        shows how much an input magnifies float32's own rounding."""
        return None

    def first_overflow(self, tokens: Tokens) -> str | None:
        """Of a twin: name the first result that is too large for the format that the model holds
        it in, if it can tell."""
        return None

    def close(self) -> None:  # noqa: B027 - Most have nothing to release.
        """Release memory and temporary files."""
