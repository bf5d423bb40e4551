"""Writes a Llama as GGUF and ONNX files: sound ones, and broken ones with one defect each."""

import json
import logging
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import onnx
import torch
import transformers
from onnx import helper, numpy_helper
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

Tensors = dict[str, tuple[Any, Any]]
"""By name: the stored array, and its type."""
_Type = gguf.GGMLQuantizationType


def write_all(source: str, folder: Path) -> None:
    load = transformers.AutoModelForCausalLM.from_pretrained
    model = load(source, dtype=torch.float32, attn_implementation="eager").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    for kind in ("gguf", "onnx"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    _write_ggufs(model, tokenizer, folder / "gguf")
    tokenizer.save_pretrained(folder / "onnx")
    _write_onnx(model, folder / "onnx")


def _metadata(config: Any, tokenizer: Any) -> dict[str, Any]:
    types = [gguf.TokenType.NORMAL.value] * len(tokenizer)
    for number, added in tokenizer.added_tokens_decoder.items():
        kind = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
        types[number] = kind.value
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    return {
        "llama.block_count": config.num_hidden_layers,
        "llama.context_length": config.max_position_embeddings,
        "llama.embedding_length": config.hidden_size,
        "llama.feed_forward_length": config.intermediate_size,
        "llama.attention.head_count": config.num_attention_heads,
        "llama.attention.head_count_kv": config.num_key_value_heads,
        "llama.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "llama.rope.dimension_count": config.head_dim,
        "llama.rope.freq_base": float(config.rope_parameters["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokenizer.convert_ids_to_tokens(range(len(tokenizer))),
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": [" ".join(each) for each in merges],
        "tokenizer.ggml.bos_token_id": tokenizer.bos_token_id,
        "tokenizer.ggml.eos_token_id": tokenizer.eos_token_id,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": tokenizer.chat_template,
    }


def _save_gguf(file: Path, tensors: Tensors, metadata: Mapping[str, Any]) -> None:
    writer = gguf.GGUFWriter(file, "llama")
    for key, value in metadata.items():
        if value is not None:
            kinds = {int: "uint32", float: "float32", bool: "bool", str: "string", list: "array"}
            getattr(writer, f"add_{kinds[type(value)]}")(key, value)
    for name, (stored, kind) in tensors.items():
        writer.add_tensor(name, stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _write_ggufs(model: Any, tokenizer: Any, folder: Path) -> None:
    config, metadata = model.config, _metadata(model.config, tokenizer)

    def paired(count: int) -> Any:
        """Transformers rotates the two halves of a head, and llama.cpp rotates neighbours."""
        return np.arange(count).reshape(-1, 2, config.head_dim // 2).transpose(0, 2, 1).ravel()

    names, weights = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers), {}
    for own, parameter in model.named_parameters():
        name, values = str(names.get_name(own, (".weight",))), parameter.detach().numpy()
        is_rotated = ".attn_q." in name or ".attn_k." in name
        weights[name] = values[paired(len(values))] if is_rotated else values
    for kind in (_Type.F16, _Type.Q8_0, _Type.Q4_0):
        rounded = {
            name: (gguf.quantize(values, kind), kind) if values.ndim == 2 else (values, _Type.F32)
            for name, values in weights.items()
        }
        _save_gguf(folder / f"sound-{kind.name}.gguf", rounded, metadata)
    options, mixed = llama_cpp.llama_model_quantize_default_params(), folder / "sound-Q4_K_M.gguf"
    options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M
    if llama_cpp.llama_model_quantize(bytes(folder / "sound-F16.gguf"), bytes(mixed), options):
        raise RuntimeError("llama.cpp could not quantise the model.")
    sound = {each.name: (each.data, each.tensor_type) for each in gguf.GGUFReader(mixed).tensors}

    def edited(keys: list[str], edit: Callable[[Any], Any]) -> Tensors:
        return sound | {key: (edit(np.array(sound[key][0])), sound[key][1]) for key in keys}

    def unpaired(*layers: int) -> Tensors:
        keys = [f"blk.{layer}.attn_{part}.weight" for layer in layers for part in "qk"]
        return edited(keys, lambda rows: rows[np.argsort(paired(len(rows)))])

    def blank(rows: Any) -> Any:
        rows[100:104] = 0
        return rows

    middle = config.num_hidden_layers // 2
    for name, tensors in {
        "permute-all": unpaired(*range(config.num_hidden_layers)),
        "permute-one": unpaired(middle),
        "zeroed-rows": edited([f"blk.{middle}.ffn_down.weight"], blank),
    }.items():
        _save_gguf(folder / f"broken-{name}.gguf", tensors, metadata)
    trimming = tokenizer.chat_template.replace("message['content']", "message['content'] | trim")
    for name, (key, value) in {
        "theta-missing": ("llama.rope.freq_base", None),
        "epsilon": ("llama.attention.layer_norm_rms_epsilon", config.rms_norm_eps / 10),
        "context": ("llama.context_length", config.max_position_embeddings // 4),
        "pre-missing": ("tokenizer.ggml.pre", None),
        "pre-gpt2": ("tokenizer.ggml.pre", "gpt-2"),
        "add-bos": ("tokenizer.ggml.add_bos_token", True),
        "special-as-text": ("tokenizer.ggml.token_type", [1] * len(tokenizer)),
        "eos": ("tokenizer.ggml.eos_token_id", 0),
        "template": ("tokenizer.chat_template", trimming),
    }.items():
        _save_gguf(folder / f"broken-{name}.gguf", sound, metadata | {key: value})


class _WithCache(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.lm = model

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        columns = torch.arange(mask.shape[1])
        is_seen = (columns <= columns[past[0].shape[2] :, None]) & mask.bool()[:, None, None]
        logits = self.lm(ids, torch.where(is_seen, 0.0, -1e30), positions, cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def _export(model: Any, file: Path) -> None:
    config = model.config
    slots = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    new, total = {0: "batch", 1: "new"}, {0: "batch", 1: "total"}
    inputs = {"input_ids": new, "attention_mask": total, "position_ids": new}
    inputs |= {f"past_key_values.{each}": {0: "batch", 2: "past"} for each in slots}
    outputs = {"logits": new} | {f"present.{each}": {0: "batch", 2: "total"} for each in slots}
    past = [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in slots]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _WithCache(model).eval(),
            (*(torch.ones(2, n, dtype=torch.long) for n in (3, 8, 3)), *past),
            file,
            dynamo=False,
            opset_version=18,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
        )


def _read_instead(graph: Any, name: str, like: str, instead: str) -> None:
    """Make the graph read "ones" or a "count" from 0, shaped `like` an input, for another."""
    for node in graph.node:
        node.input[:] = [instead if each == name else each for each in node.input]
    one = numpy_helper.from_array(np.ones(1, np.int64))
    for node in (
        helper.make_node("CumSum", ["ones", "axis"], ["count"], exclusive=1),
        helper.make_node("Constant", [], ["axis"], value_int=1),
        helper.make_node("ConstantOfShape", ["size"], ["ones"], value=one),
        helper.make_node("Shape", [like], ["size"]),
    ):
        graph.node.insert(0, node)


def _write_onnx(model: Any, folder: Path) -> None:
    _export(model, folder / "sound-f32.onnx")
    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.ERROR)
    exact = onnx.load(folder / "sound-f32.onnx")
    quantiser = MatMulNBitsQuantizer(exact, block_size=32, is_symmetric=False)
    quantiser.process()
    onnx.save(quantiser.model.model, folder / "sound-q4.onnx")
    middle, epsilon = model.config.num_hidden_layers // 2, np.float32(model.config.rms_norm_eps)

    def swap_caches(graph: Any) -> None:
        one, other = f"present.{middle}.value", f"present.{middle + 1}.value"
        for names in (each for node in graph.node for each in (node.input, node.output)):
            names[:] = [{one: other, other: one}.get(each, each) for each in names]

    def shrink_epsilon(graph: Any) -> None:
        held = (each.t for n in graph.node for each in n.attribute if each.type == each.TENSOR)
        for tensor in (*graph.initializer, *held):
            if not tensor.dims and numpy_helper.to_array(tensor) == epsilon:
                tensor.CopyFrom(numpy_helper.from_array(np.asarray(epsilon / 10), tensor.name))

    def lose_zero_points(graph: Any) -> None:
        del next(n for n in graph.node if f"layers.{middle}/self_attn/k_proj" in n.name).input[3]

    edits: dict[str, Callable[[Any], None]] = {
        "positions-restart": lambda g: _read_instead(g, "position_ids", "input_ids", "count"),
        "mask-ignored": lambda g: _read_instead(g, "attention_mask", "attention_mask", "ones"),
        "cache-swapped": swap_caches,
        "epsilon": shrink_epsilon,
        "zero-points": lose_zero_points,
    }
    for name, edit in edits.items():
        broken = onnx.load(folder / "sound-q4.onnx")
        edit(broken.graph)
        onnx.save(broken, folder / f"broken-{name}.onnx")
