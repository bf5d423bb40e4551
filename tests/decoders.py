"""Tiny language models with real tokenisers, and their exports to ONNX."""

import logging
import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import tokenizers
import torch
import transformers
from onnx import helper, numpy_helper

import tensorfuzz
from support import OFF

PROMPTS = [
    "The capital of France is Paris, and the river is the Seine.",
    "Water boils at 100 degrees, and at less on a mountain.",
    "Dear Anna, thank you for your letter.",
]
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<s>' + message['role'] + ': ' + message['content'] + '</s>' }}"
    "{% endfor %}{% if add_generation_prompt %}<s>assistant: {% endif %}"
)
TINY = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.06,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}


def save_tokeniser(folder):
    bytewise = tokenizers.pre_tokenizers.ByteLevel
    own = tokenizers.Tokenizer(tokenizers.models.BPE())
    own.pre_tokenizer, own.decoder = bytewise(False), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=bytewise.alphabet(),
        show_progress=False,
    )
    own.train_from_iterator(PROMPTS, trainer)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    ).save_pretrained(folder)


def save_source(folder, family="Llama", **changes):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(vocab_size=320, **TINY | changes)
    config._attn_implementation = "eager"
    model = getattr(transformers, f"{family}ForCausalLM")(config).eval()
    with torch.no_grad():  # Fresh norms are all ones, and fresh biases all zeros.
        for vector in (each for each in model.parameters() if each.dim() == 1):
            vector += 0.1 * torch.randn_like(vector)
    model.save_pretrained(folder)
    save_tokeniser(folder)
    return model


class WithCache(torch.nn.Module):
    """It attends to the whole past, or to a `window` of it."""

    def __init__(self, model, window):
        super().__init__()
        self.lm, self.window = model, window

    def forward(self, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        columns = torch.arange(mask.shape[1])
        rows = columns[past[0].shape[2] :, None]
        is_seen = (columns <= rows) & (columns > rows - self.window) & mask.bool()[:, None, None]
        bias = torch.where(is_seen, 0.0, -1e4)
        logits = self.lm(ids, bias, positions, cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def export(model, file, window=10**6):
    """Write it as Optimum lays a decoder out."""
    config = model.config
    slots = [f"{n}.{part}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    new, total = {0: "batch", 1: "new"}, {0: "batch", 1: "total"}
    inputs = {"input_ids": new, "attention_mask": total, "position_ids": new}
    inputs |= {f"past_key_values.{each}": {0: "batch", 2: "past"} for each in slots}
    outputs = {"logits": new} | {f"present.{each}": {0: "batch", 2: "total"} for each in slots}
    head = config.hidden_size // config.num_attention_heads
    past = [torch.zeros(2, config.num_key_value_heads, 5, head) for _ in slots]
    example = (*(torch.ones(2, n, dtype=torch.long) for n in (3, 8, 3)), *past)
    Path(file).parent.mkdir(exist_ok=True)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            WithCache(model, window).eval(),
            example,
            file,
            dynamo=False,
            opset_version=18,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=inputs | outputs,
        )
    return Path(file)


def four_bit(source, file, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.getLogger(MatMulNBitsQuantizer.__module__).setLevel(logging.ERROR)
    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **options)
    quantiser.process()
    onnx.save(quantiser.model.model, file)
    return Path(file)


def int8(source, file):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, file, reduce_range=True)
    return Path(file)


def half(source, file):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    with warnings.catch_warnings(action="ignore"):
        onnx.save(convert_float_to_float16(onnx.load(source), max_finite_val=65504), file)
    return Path(file)


def edited(source, edit, file="edited.onnx"):
    model = onnx.load(source)
    edit(model.graph)
    onnx.save(model, file)
    return Path(file)


def as_if_all_ones(graph, name, like, counted=False):
    """Make the graph read ones in place of an input or, if `counted`, 0, 1, 2 and so on."""
    one = numpy_helper.from_array(np.int64([1]))
    nodes = [
        helper.make_node("Shape", [like], ["size"]),
        helper.make_node("ConstantOfShape", ["size"], ["ones"], value=one),
        helper.make_node("Constant", [], ["axis"], value_int=1),
        helper.make_node("CumSum", ["ones", "axis"], ["count"], exclusive=1),
    ]
    instead = "count" if counted else "ones"
    for node in graph.node:
        node.input[:] = [instead if each == name else each for each in node.input]
    for node in reversed(nodes):
        graph.node.insert(0, node)


def with_files_of(source, file):
    """Return a copy of an export, in a folder that has the source's tokeniser and configs."""
    shutil.copytree(source, "export", ignore=shutil.ignore_patterns("*.safetensors"))
    return Path(shutil.copy(file, "export/model.onnx"))


def compare(model, source, seeds=PROMPTS, **settings):
    defaults = {"executions": 40, "reporters": {"console": OFF}}
    return tensorfuzz.compare(model, seeds, reference=source, **defaults | settings)


def found(result):
    assert not result.flaky
    return {(each.kind, each.group) for each in result.findings}
