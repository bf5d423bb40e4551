"""A GGUF file in llama.cpp, and its twin."""

import copy
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from tensorfuzz import Array, ConfigError, Weight
from tensorfuzz.sdk.decoders import Decoder, Setting, SettingName, Tokens
from tensorfuzz_gguf.file import GgufFile
from tensorfuzz_gguf.gelu import ExactGelu
from tensorfuzz_gguf.graph import States, Watcher
from tensorfuzz_gguf.runtime import VERSION, Model, Session, be_quiet
from tensorfuzz_gguf.settings import ARITHMETIC, settings_of
from tensorfuzz_gguf.tokeniser import GgufTokeniser
from tensorfuzz_gguf.trial import Trial, try_file
from tensorfuzz_gguf.weights import weights_of

# A table that stays in the twin. The usual position was off by 3e-4 to 9e-4 in five models.
_NOISE_OF_A_TABLE = 1e-3
_LEAST_CONTEXT = 256  # llama.cpp rounds a context's size up to a multiple of this.
_OPEN_FILES = Path("/proc/self/fd")


class GgufDecoder(Decoder):
    """As it is opened, it runs with llama.cpp's defaults. Those round even a float32 file."""

    rounds = True

    def __init__(self, file: GgufFile, threads: int, trial: Trial) -> None:
        self._file, self._threads, self._has_tables = file, threads, trial.has_tables
        self.noise = _NOISE_OF_A_TABLE if trial.keeps_tables else 0
        self._model = Model(file.path, {})
        self._session: Session | None = None
        self._temporary: IO[bytes] | None = None
        self.weight_count, self.settings = file.weight_count, settings_of(file, self._model)
        if file.metadata.get("tokenizer.ggml.model") not in ("none", "no_vocab"):
            self.tokeniser = GgufTokeniser(self._model, file.metadata)
        matrices = (each.type.name for each in file.tensors if len(each.shape) > 1)
        types = [name for name, _ in Counter(matrices).most_common()]
        self.mode = f"llama-cpp-python {VERSION}, CPU, {' + '.join(types)}"

    @classmethod
    def open(cls, file: GgufFile, threads: int) -> "GgufDecoder":
        if (kind := file.metadata.get("general.type", "model")) != "model":
            raise ConfigError(f"{file.path} is no language model: its general.type is {kind!r}.")
        trial = try_file(file.path, file.architecture)
        if trial.problem:
            raise ConfigError(f"{file.path} {trial.problem}.")
        be_quiet()
        return cls(file, threads, trial)

    def start(self, length: int, padding: int = 0) -> None:
        if padding:
            raise ValueError("llama.cpp takes no padding")
        size = self._context_size(length)
        if self._session and self._session.size == size:
            self._session.clear()
        else:
            self._end_session()
            self._session = self._new_session(size)

    def feed(self, tokens: Tokens, last: int | None = None) -> Iterator[Array]:
        if self._session is None:
            raise RuntimeError("`start` must come before `feed`")
        return _feed(self._session, tokens, len(tokens) if last is None else last)

    def weights(self) -> Iterator[tuple[str, Weight]]:
        return weights_of(self._file)

    def twin(self, weights: Iterable[tuple[str, Array]]) -> Decoder:
        temporary, path = _temporary_file()
        try:
            twin = self._variant(self._file.write_float32(temporary, path, weights), {})
        except BaseException as error:
            temporary.raw.close()  # Flushing to a full disk would only raise again.
            if isinstance(error, OSError):
                raise NotImplementedError(
                    f"its float32 form, of {4 * self.weight_count / 1e9:,.1f} GB, could not be "
                    f"written in {tempfile.gettempdir()} ({error.strerror}). TMPDIR sets the folder"
                ) from error
            raise
        twin._temporary, twin.rounds = temporary, False
        return twin

    def states(self, tokens: Tokens) -> Mapping[str, Array]:
        states = States()
        session = self._new_session(self._context_size(len(tokens)), states)
        try:
            list(_feed(session, tokens[:-1], last=0))
            states.is_on = True
            session.read(tokens[-1:], outputs=1)
        finally:
            session.close()
        return states.found

    def with_setting(self, name: SettingName, value: Any) -> Decoder | None:
        if name not in ARITHMETIC or name not in self.settings:
            return None
        experts = self._file.metadata.get(f"{self._file.architecture}.expert_count", 0)
        if value <= 0 or (name == "experts_used" and value > experts):  # llama.cpp would abort.
            return None
        key, (_, number) = self.settings[name].key, ARITHMETIC[name]
        changed = self._variant(self._file, {key: number(value)})
        changed.settings = {**self.settings, name: Setting(key, value)}
        return changed

    def close(self) -> None:
        self._end_session()
        self._model.close()
        if self._temporary:
            self._temporary.close()

    def _variant(self, file: GgufFile, overrides: Mapping[str, int | float]) -> "GgufDecoder":
        other = copy.copy(self)
        other._file, other._model = file, Model(file.path, overrides)
        other._session = other._temporary = None
        return other

    def _new_session(self, size: int, *watchers: Watcher) -> Session:
        exact = not self.rounds
        if exact and self._has_tables:
            watchers = ExactGelu(self._file.architecture), *watchers
        return Session(self._model, size, self._threads, exact, watchers)

    def _context_size(self, length: int) -> int:
        """Sizes double, so that a context serves many inputs and is still quick to clear."""
        size = max(_LEAST_CONTEXT, 1 << (length - 1).bit_length())
        # llama.cpp chooses LongRoPE's factors by the context's size, and the source by the length.
        original = self.settings.get("rope_original_length")
        if original and original.value and length <= original.value:
            return min(size, max(_LEAST_CONTEXT, int(original.value)))
        return size

    def _end_session(self) -> None:
        if self._session:
            self._session.close()
        self._session = None


def _feed(session: Session, tokens: Tokens, last: int) -> Iterator[Array]:
    first_wanted = len(tokens) - last
    for start in range(0, len(tokens), session.batch_size):
        batch = tokens[start : start + session.batch_size]
        outputs = min(max(start + len(batch) - first_wanted, 0), len(batch))
        logits = session.read(batch, outputs)
        if outputs:
            yield logits


def _temporary_file() -> tuple[Any, Path]:
    """It is removed when it is closed. On Linux it has no name, so not even a kill leaves it."""
    if _OPEN_FILES.is_dir():
        nameless = tempfile.TemporaryFile()  # noqa: SIM115 - The twin closes it.
        return nameless, _OPEN_FILES / str(nameless.fileno())
    named = tempfile.NamedTemporaryFile(suffix=".gguf")  # noqa: SIM115
    return named, Path(named.name)
