"""Repairs a quantised ONNX graph: first its ranges, and then by leaving nodes unquantised."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from tensorfuzz import Array, Arrays, Context, Finding, Workshop
from tensorfuzz.comparing.blame.calibration import TOO_WIDE
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.ranges import Usage, too_wide, usage_by
from tensorfuzz.models.onnx.expansion import Expansion
from tensorfuzz.models.onnx.weights import read_tensor
from tensorfuzz.repairing.onnx_file import Edit, OnnxStrategy
from tensorfuzz.repairing.unquantising import Unquantising, quantised_nodes

_LEAST_MARGIN = 0.05
_BIAS_AT = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "QLinearConv": 8, "QGemm": 6}
_Pair = tuple[str, str]
"""The names of a scale and its zero point."""


class RefittedRanges(OnnxStrategy):
    def __init__(
        self, workshop: Workshop, scratch: Path, model: Any, comparison: Comparison
    ) -> None:
        assert comparison.twin is not None
        graph, self._bounds = model.graph, comparison.twin.bounds
        self._real, self._weights = comparison.twin.weights.values, comparison.bench.model.weights()
        stored = {each.name: each for each in graph.initializer} | {
            node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"
        }
        self._constants = {n: read_tensor(t, Path()) for n, t in stored.items() if t.data_type}
        self._pairs: dict[str, _Pair] = {
            part.output[0]: (part.input[1], part.input[2])
            for node in graph.node
            for part in Expansion(node, dict(self._constants))
            if part.op_type == "QuantizeLinear"
            and len(part.input) == 3
            and "int" in self._constants.get(part.input[2], np.zeros(0)).dtype.name
            and all(np.size(self._constants.get(name, ())) == 1 for name in part.input[1:])
        }
        self._ranges: dict[_Pair, tuple[float, float]] = {}
        super().__init__(workshop, scratch, model, quantised_nodes(graph, self._constants))

    def patch(
        self, comparison: Comparison, findings: Sequence[Finding], rows: Sequence[Arrays]
    ) -> bool:
        if not findings:
            return False
        failing = [{name: row[None] for name, row in each.inputs.items()} for each in findings]
        given = [*(seed.row for seed in comparison.seeds), *failing]
        twin = comparison.twin
        assert twin is not None
        usage, by_row = usage_by(twin, given), [usage_by(twin, [row]) for row in given]
        is_coarse = any(each.group == TOO_WIDE or each.kind == "budget" for each in findings)
        wide = set(too_wide(usage) if is_coarse else ())
        sharing = defaultdict(list)
        for name in (each for each in usage if each in self._pairs):
            sharing[self._pairs[name]].append(name)
        before = dict(self._ranges)
        for pair, names in sharing.items():
            if wide.issuperset(names) or any(usage[name].clipped for name in names):
                ends = np.array([self._fit(n, by_row, n in wide) for n in names])
                low, high = self._ranges[pair] = float(ends[:, 0].min()), float(ends[:, 1].max())
                own = usage[names[0]]
                seen = f"is given [{own.seen_low:.3g}, {own.seen_high:.3g}]"
                self.other_changes[own.node] = f"{seen}, so it now covers [{low:z.3g}, {high:.3g}]"
        return any(not np.allclose(ends, before.get(p, np.nan)) for p, ends in self._ranges.items())

    def _fit(self, name: str, by_row: Sequence[dict[str, Usage]], is_too_wide: bool) -> Array:
        uses = [each[name] for each in by_row if name in each]
        sizes = np.abs([(each.seen_low, each.seen_high) for each in uses])
        # The rows are only a sample, so leave as much room again as lies between the median row
        # and the furthest.
        most = sizes.max(axis=0)
        ends = (most + np.maximum(most - np.median(sizes, axis=0), _LEAST_MARGIN * most)) * (-1, 1)
        if not is_too_wide:
            ends = np.array([min(ends[0], uses[0].low), max(ends[1], uses[0].high)])
        # The range may be doing the work of a ReLU or a clip.
        return np.asarray(np.clip(ends, *self._bounds.get(name, (-np.inf, np.inf))))

    def _built(self, kept: Collection[str]) -> Any:
        edit, constants = Edit(self._model), dict(self._constants)
        makers = {name: node for node in edit.nodes for name in node.output}

        def store(like: str, values: Array) -> str:
            constants[name := edit.store(f"{like}/refitted", values)] = values
            return name

        grids = {pair: self._grid(pair, *ends) for pair, ends in self._ranges.items()}
        names = {
            p: [store(*each) for each in zip(p, grid, strict=True)] for p, grid in grids.items()
        }
        real = dict(self._real)
        for node in (each for each in edit.nodes if _bias_of(each)):
            # Integer kernels take a bias's scale to be that of the input times that of the weight.
            source = node if node.op_type.startswith("Q") else makers.get(node.input[0])
            holder = node if source is node else makers.get(_bias_of(node))
            if not (source and holder) or (pair := tuple(source.input[1:3])) not in grids:
                continue
            at = _BIAS_AT[node.op_type] if holder is node else 0
            if (bias := holder.input[at]) in real and constants[bias].dtype == np.int32:
                ratio = grids[pair][0] / constants[pair[0]]
                levels = np.rint(real[bias] / (self._weights[bias].spacing * ratio))
                holder.input[at] = store(bias, levels.clip(-(2**31), 2**31 - 129).astype(np.int32))
                real[holder.input[at]] = real[bias]
                if holder is not node:
                    holder.input[1] = store(holder.input[1], constants[holder.input[1]] * ratio)
        for node in edit.nodes:
            for at in range(len(node.input) - 1):
                before = node.input[at - 1] if at else ""
                is_weight = before in real and constants[before].dtype != np.int32
                if (pair := tuple(node.input[at : at + 2])) in names and not is_weight:
                    node.input[at : at + 2] = names[pair]
        Unquantising(edit, constants, real, self._bounds).apply(kept)
        return edit.finished()

    def _grid(self, pair: _Pair, low: float, high: float) -> tuple[Array, Array]:
        scale, zero = (self._constants[name] for name in pair)
        levels = ml_dtypes.iinfo(zero.dtype)  # type: ignore[no-untyped-call]
        if zero == 0 and levels.min < 0:  # Some runtimes take only symmetric ranges.
            return np.full_like(scale, max(-low, high) / levels.max), zero
        spacing = (high - low) / (levels.max - levels.min)
        return np.full_like(scale, spacing), np.full_like(zero, np.rint(levels.min - low / spacing))

    def _low_precision_share(self, context: Context) -> float:
        assert context.bench is not None
        weights = context.bench.model.weights().values()
        quantised = sum(each.values.size for each in weights if each.spacing is not None)
        return quantised / max(1, sum(each.values.size for each in weights))


def _bias_of(node: Any) -> str:
    at = _BIAS_AT.get(node.op_type, len(node.input))
    return str(node.input[at]) if at < len(node.input) else ""
