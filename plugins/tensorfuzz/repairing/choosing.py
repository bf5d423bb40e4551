"""Chooses how a model can be changed."""

from pathlib import Path
from typing import Any

from tensorfuzz import ConfigError, Workshop
from tensorfuzz.comparing.comparison import Comparison
from tensorfuzz.comparing.modes import Rounded
from tensorfuzz.repairing.layers import KeptLayers
from tensorfuzz.repairing.strategy import Strategy
from tensorfuzz.sdk.decoders.runner import EXPORTED_DECODER


def check_request(workshop: Workshop) -> None:
    if EXPORTED_DECODER in workshop.run.plan.traits:
        raise ConfigError(
            "`repair` cannot change a language model's GGUF or ONNX file. Follow the advice of "
            "the run's findings, or quantise it again with more bits."
        )
    suffix = ".onnx" if _is_onnx(workshop) else ".toml"
    if not (output := workshop.output):
        return
    if output.suffix.lower() != suffix:
        kind = "an ONNX file" if _is_onnx(workshop) else "a config"
        raise ConfigError(
            f"The repair of this model is {kind}, so end the output's name in {suffix}."
        )
    if (code := output.with_name(f"{output.stem}_plain.py")).exists() and not _is_onnx(workshop):
        raise ConfigError(
            f"{code} already exists, and a repair replaces nothing. Choose a new name."
        )


def starting_options(workshop: Workshop, scratch: Path) -> dict[str, Any]:
    """An ONNX copy that `precision` describes has no file yet, so it is converted."""
    if not (_is_onnx(workshop) and (precision := workshop.model.get("precision"))):
        return {}
    if precision != "float16":
        raise ConfigError(f"ONNX Runtime cannot run a {precision} file on a CPU, so none is made.")
    from onnxruntime.transformers.float16 import convert_float_to_float16

    from tensorfuzz.repairing.onnx_file import Edit, link_neighbours, load_whole, save
    from tensorfuzz.sdk import choose_layers

    model = load_whole(path := Path(workshop.model["path"]))
    kept = choose_layers(workshop.model.get("keep_float32", ()), [n.name for n in model.graph.node])
    converted = convert_float_to_float16(model, keep_io_types=True, node_block_list=kept)
    link_neighbours(path, scratch)
    copy = save(Edit(converted).finished(), scratch / "converted.onnx")
    return {"path": str(copy), "precision": None, "keep_float32": ()}


def strategy_for(
    workshop: Workshop, comparison: Comparison, scratch: Path, options: dict[str, Any]
) -> Strategy:
    info = comparison.context.model
    if not (info.narrowing or (_is_onnx(workshop) and info.precision)):
        raise ConfigError(
            "`repair` can change a float16 or int8 ONNX file, or a copy of a PyTorch module, Keras "
            "model or Hugging Face model that `precision` makes. This model is none of those."
        )
    if (twin := comparison.twin) is None:
        assert not isinstance(comparison.mode, Rounded)
        raise ConfigError(f"The model cannot be repaired, since {comparison.mode.obstacle}.")
    if info.narrowing:
        return KeptLayers(workshop, info.narrowing)
    from tensorfuzz.repairing.onnx_file import link_neighbours
    from tensorfuzz.repairing.onnx_float16 import Float32Nodes
    from tensorfuzz.repairing.quantised.strategy import Requantising

    link_neighbours(Path(workshop.model["path"]), scratch)
    path = Path({**workshop.model, **options}["path"])
    overflows = twin.formats and any(each.kind == "overflow" for each in workshop.run.findings)
    if twin.quantisers or (twin.has_quantised_weights and not overflows):
        return Requantising(workshop, path, scratch, comparison)
    return Float32Nodes(workshop, path, scratch, twin.weights.exact)


def _is_onnx(workshop: Workshop) -> bool:
    return bool(workshop.model["use"] == "onnx")
