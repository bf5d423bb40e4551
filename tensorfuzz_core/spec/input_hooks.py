"""The hooks that say which inputs are valid, and how a model is fed them.

A preset lists the plugins of these two kinds, and they are called in its order. Where one answer
is wanted, the last that does not return None gives it. They have none of the common hooks.
"""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from tensorfuzz_core.spec.arrays import Array, Arrays
from tensorfuzz_core.spec.common_hooks import hookspec
from tensorfuzz_core.spec.descriptions import Axis, Column, ModelInfo, Processor, Range
from tensorfuzz_core.spec.limits import InputConfig
from tensorfuzz_core.spec.shapes import Shape


class DomainSpec:
    """Knows one sort of column, and keeps its values valid. `name` is a column's."""

    @hookspec
    def begin(self, note: Callable[[str], None], stored: Mapping[str, Any] | None) -> None:
        """Comes before `select`. A worker or a stored run is given what `inferred` returned."""

    @hookspec
    def check(self, name: str, seeds: Array, limits: InputConfig) -> None:
        """Raise ConfigError if a search within the limits could not start from these seeds."""

    @hookspec
    def select(
        self,
        chosen: Mapping[str, InputConfig],
        seeds: Arrays,
        inputs: Mapping[str, InputConfig],
        suggested: Mapping[str, Mapping[str, Any]],
    ) -> Mapping[str, InputConfig] | None:
        """Change which of the models' columns are mutated. One given new limits keeps its size.

        `inputs` is the user's setting, and `suggested` the seed source's own limits.
        """

    @hookspec
    def axes(
        self,
        seeds: Arrays,
        inputs: Mapping[str, InputConfig],
        stated: Mapping[str, Axis],
        limits: Mapping[str, InputConfig],
        kept: Collection[str],
        models: Sequence[tuple[ModelInfo, Callable[[Arrays], Arrays | str]]],
    ) -> tuple[Mapping[str, tuple[Axis | None, ...]], Collection[str]] | None:
        """Return the axes of each column whose size varies, and the names of any guessed ones.

        - `seeds`: a column whose rows differ in size is an array of rows.
        - `stated`: the user's `axes`. The columns in `kept` are to have no guessed ones.
        - `models`: the model and any reference, with their inputs by column. Each function runs a
          row, and returns its outputs or says why there are none.
        """

    @hookspec
    def excludes(self, row: Arrays) -> bool:
        """Tell whether a row that made a model raise has no valid size, and so is no finding."""

    @hookspec
    def inferred(self) -> Mapping[str, Any]:
        """Return what `select` and `axes` found out, by column, as JSON can hold it."""

    @hookspec
    def constrain(
        self,
        name: str,
        seeds: Array,
        rows: Array,
        limits: InputConfig | None,
        column: Column,
        max_length: int,
    ) -> Column | None:
        """Take on a column, by returning it with any defaults filled in. Several domains may.

        `limits` is None if it is not mutated. `rows` are its seeds, each in its own size, and
        `max_length` is as much text as the models read.
        """

    @hookspec
    def project(
        self,
        name: str,
        values: Array,
        seed_ids: Array,
        seeds: Callable[[], Array],
        out: Array | None,
    ) -> Array | tuple[Array, Array]:
        """Return the nearest valid values and, if some rows have none, a mask of those that do.

        `seeds()` gives each row's seed in the row's size. The result may be written in `out`.
        """

    @hookspec
    def is_thread_safe(self) -> bool:
        """Return True if several blocks of a batch may be bounded and projected at once."""

    @hookspec
    def project_last(self, name: str, rows: Arrays) -> Array | tuple[Array, Array]:
        """Likewise, but once all columns have been through `project`, and with them all at hand."""

    @hookspec
    def contains(
        self, name: str, values: Array, seed_ids: Array, seeds: Callable[[], Array]
    ) -> Array:
        """Return a mask of the valid rows. Called after any domain's `project_last`."""

    @hookspec
    def bounds(
        self, name: str, values: Array, seed_ids: Array, seeds: Callable[[], Array]
    ) -> tuple[Array, Array]:
        """For a column that it gave a `range`: the ends for each row and element."""

    @hookspec
    def examples(self) -> Sequence[Arrays]:
        """Return rows to try after the seeds, as an objective's hook of this name does."""

    @hookspec
    def nearest(self, values: Array) -> Array:
        """Move rows into the set. With this hook, `inputs.NAME.domain` can name the plugin."""

    @hookspec
    def usual_range(self) -> Range:
        """Return the range of a column in this set, for a user who gives none."""

    @hookspec
    def corners(self, shape: Shape, span: Range) -> Sequence[Array]:
        """Return the set's special points. Each is broadcast to `shape`, which is a row's."""


class AdapterSpec:
    """Stands between the run's columns and one model. Each model has instances of its own."""

    @hookspec
    def describe(self, model: ModelInfo, options: Mapping[str, Any]) -> ModelInfo | None:
        """Return the model as the run is to see it. `options` are the keys that all models take."""

    @hookspec
    def attach(
        self,
        model: ModelInfo,
        title: str,
        options: Mapping[str, Any],
        processor: Processor | None,
        is_paired: bool,
        note: Callable[[str], None],
    ) -> bool | None:
        """Meet the model as its back end describes it. Return False to be called no more."""

    @hookspec
    def bind(
        self, columns: Arrays, model: ModelInfo, listed: Collection[str], title: str
    ) -> Mapping[str, str] | None:
        """Return the column that feeds each input. `listed` are those under the user's `inputs`."""

    @hookspec
    def preprocess(self, inputs: Arrays) -> Arrays:
        """Run the user's code on a batch. What this raises counts as the model's own error."""

    @hookspec
    def postprocess(
        self, outputs: Mapping[str, Any], inputs: Arrays, layers: tuple[str, ...]
    ) -> Mapping[str, Any]:
        """Likewise on the back end's results, which may be no arrays yet."""

    @hookspec
    def feed(self, inputs: Arrays) -> Arrays:
        """Return a batch as the back end is to get it. This comes after `preprocess`."""

    @hookspec
    def fed_axes(self, name: str, shape: Shape) -> Sequence[int] | None:
        """If `feed` moves the axes of such a row, return where each of them goes."""

    @hookspec
    def read(
        self,
        outputs: Arrays,
        inputs: Arrays,
        columns: Arrays,
        layers: tuple[str, ...],
        partners: Mapping[str, str],
    ) -> Arrays:
        """Return the outputs as the run is to see them. The model got `columns` as `inputs`.

        `partners` is what the other model of a pair calls each output. It is empty for the row that
        they are paired on.
        """

    @hookspec
    def output_weights(self, weights: Arrays) -> Arrays:
        """Undo `read`, for the weights of a gradient."""

    @hookspec
    def input_gradients(self, gradients: Arrays, columns: Arrays) -> Arrays:
        """Undo `preprocess` and `feed`, for a gradient. The last adapter is called first."""

    @hookspec
    def pair(
        self, outputs: Arrays, reference: Arrays, models: tuple[ModelInfo, ModelInfo]
    ) -> Mapping[str, str] | None:
        """Given the first rows, return the model's name for each output that has a partner."""

    @hookspec
    def advise(self, error: BaseException, inputs: Arrays, key: str) -> str | None:
        """The model at `key` in the config raised on every seed. Quote the error, and advise."""
