"""Seeds from sound files, at the model's sample rate."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt, PrivateAttr

from tensorfuzz import Array, ConfigError, Context, ModelInfo, Plugin, hookimpl
from tensorfuzz.models.common.extras import require
from tensorfuzz.seeds.finding import find
from tensorfuzz.seeds.labels import listing
from tensorfuzz.seeds.size import check_size

_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
_MOST_CHANNELS = 8


class Sounds(Plugin):
    """WAV, FLAC, Ogg or MP3 files from a folder or a glob, each as one channel from -1 to 1."""

    path: Path
    sample_rate: PositiveInt | None = None
    """Samples a second. Default: the model's, or else the commonest among the files."""

    _note: Callable[[str], None] = PrivateAttr()
    _files: list[Path] = PrivateAttr()

    @hookimpl
    def setup(self, context: Context) -> None:
        require("audio", "soundfile", "soxr", subject="Reading sound")
        root, self._files, others = find(self.path, _SUFFIXES)
        if not self._files:
            raise ConfigError(f"{self.path} has no WAV, FLAC, Ogg or MP3 file.")
        if others:
            strays = listing([repr(str(each.relative_to(root))) for each in others], 3)
            context.note(f"Skipped as not sound: {strays}.")
        check_size(self.path, len(self._files))
        self._note = context.note

    @hookimpl
    def load_seeds(self, model: ModelInfo) -> list[Array]:
        rates, seconds = Counter[int](), []
        for path in self._files:
            with _opened(path) as file:
                rates[file.samplerate] += 1
                seconds.append(file.frames / file.samplerate)
        rate = self.sample_rate or model.sample_rate or rates.most_common(1)[0][0]
        # The engine also holds them all at the length of the longest.
        check_size(
            self.path,
            size=int(4 * rate * max(seconds) * len(seconds)),
            remedy="Use fewer or shorter ones.",
        )
        self._note(
            f"Sounds: {len(seconds):,}, of {min(seconds):.2g} to {max(seconds):.2g} s, "
            f"in one channel at {rate:,} Hz."
        )
        clips = [_read(path, rate) for path in self._files]
        shapes = [spec.shape for spec in (model.inputs or {}).values() if spec.required]
        shape = shapes[0] if len(shapes) == 1 else None
        if not shape or (time := _time_axis(shape)) is None:
            return clips
        if length := shape[time]:
            self._note(f"Each is cut, or filled with silence, to the model's {length:,} samples.")
            clips = [np.pad(clip[:length], (0, max(0, length - len(clip)))) for clip in clips]
        if (channels := math.prod(filter(None, shape)) // (length or 1)) > 1:
            self._note(f"Each of the model's {channels} channels is given the same sound.")
        return [_with_channels(clip, shape, time) for clip in clips]

    @hookimpl
    def limits(self) -> dict[str, Any]:
        return {"*": {"range": (-1, 1)}}


def _time_axis(shape: tuple[int | None, ...]) -> int | None:
    """Return None unless every other axis can be one of channels, as a spectrogram's cannot."""
    long = [at for at, size in enumerate(shape) if size and size > _MOST_CHANNELS]
    free = [at for at, size in enumerate(shape) if size is None]
    if len(shape) == 1:
        return 0
    if len(long) == 1 and not free:
        return long[0]
    return free[-1] if free and not long else None


def _with_channels(clip: Array, shape: tuple[int | None, ...], time: int) -> Array:
    others = [size or 1 for at, size in enumerate(shape) if at != time]
    return np.moveaxis(np.tile(clip, (*others, 1)), -1, time)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except (OSError, soundfile.SoundFileError) as error:
        raise ConfigError(f"Cannot read the sound {path}: {error}") from error


def _read(path: Path, rate: int) -> Array:
    import soxr

    with _opened(path) as file:
        samples = file.read(dtype="float32", always_2d=True).mean(axis=1)
        if not len(samples) or not np.abs(samples).max() <= 2:
            raise ConfigError(f"The sound {path} is empty, or its samples do not run from -1 to 1.")
        # Resampling overshoots a little beside a loud edge.
        return np.asarray(soxr.resample(samples, file.samplerate, rate).clip(-1, 1))
