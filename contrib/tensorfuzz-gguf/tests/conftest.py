"""A tiny Llama in Transformers, and GGUF files of it."""

import ctypes
import json

import gguf
import llama_cpp
import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}</s>{% endfor %}"
WIDTH, HEAD, LAYERS, VOCABULARY = 256, 64, 2, 288


class Tiny:
    def __init__(self, folder):
        self.source = folder / "source"
        self.prompts = ["The ferry leaves at seven.", "Let the dough rise, and then bake it."]
        pieces = Tokenizer(models.BPE())
        pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        pieces.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=VOCABULARY,
            special_tokens=["<s>", "</s>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        )
        pieces.train_from_iterator(self.prompts, trainer)
        self.tokeniser = PreTrainedTokenizerFast(
            tokenizer_object=pieces, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
        )
        self.tokeniser.save_pretrained(self.source)
        torch.manual_seed(0)
        config = LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=WIDTH,
            intermediate_size=WIDTH,
            num_hidden_layers=LAYERS,
            num_attention_heads=WIDTH // HEAD,
            max_position_embeddings=320,
            rms_norm_eps=1e-5,
            initializer_range=0.04,
            bos_token_id=0,
            eos_token_id=1,
        )
        self.model = LlamaForCausalLM(config).eval()
        self.model.save_pretrained(self.source)
        merges = json.loads(pieces.to_str())["model"]["merges"]
        self.metadata = {
            "llama.block_count": LAYERS,
            "llama.context_length": config.max_position_embeddings,
            "llama.embedding_length": WIDTH,
            "llama.feed_forward_length": WIDTH,
            "llama.attention.head_count": WIDTH // HEAD,
            "llama.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "gpt-2",
            "tokenizer.ggml.tokens": self.tokeniser.convert_ids_to_tokens(range(VOCABULARY)),
            "tokenizer.ggml.token_type": [3, 3] + [1] * (VOCABULARY - 2),
            "tokenizer.ggml.merges": [" ".join(each) for each in merges],
            "tokenizer.ggml.bos_token_id": 0,
            "tokenizer.ggml.eos_token_id": 1,
            "tokenizer.chat_template": TEMPLATE,
        }
        names, self.tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS), {}
        neighbours = np.arange(WIDTH).reshape(-1, 2, HEAD // 2).transpose(0, 2, 1).ravel()
        for name, weight in self.model.state_dict().items():
            is_rotated = ".q_proj." in name or ".k_proj." in name
            values = weight.numpy()[neighbours] if is_rotated else weight.numpy()
            self.tensors[names.get_name(name, try_suffixes=[".weight"])] = values

    def write(self, kind="Q4_K", metadata=None, tensors=None, importance=None):
        """A change to None drops its key."""
        metadata = self.metadata | (metadata or {})
        writer = gguf.GGUFWriter("model.gguf", metadata.pop("general.architecture", "llama"))
        adders = {
            bool: writer.add_bool,
            int: writer.add_uint32,
            float: writer.add_float32,
            str: writer.add_string,
            list: writer.add_array,
        }
        for key, value in metadata.items():
            if value is not None:
                adders[type(value)](key, value)
        stored = gguf.GGMLQuantizationType[kind]
        for name, values in (self.tensors | (tensors or {})).items():
            if values.ndim == 1:
                writer.add_tensor(name, values)
            else:
                writer.add_tensor(name, quantised(values, stored, importance), raw_dtype=stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return writer.path


def quantised(values, kind, importance):
    """By llama.cpp's own quantiser, since the gguf package cannot write K-quants."""
    values = np.ascontiguousarray(values, np.float32)
    stored = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    llama_cpp.llama_cpp._lib["ggml_quantize_chunk"](
        int(kind),
        values.ctypes,
        stored.ctypes,
        *map(ctypes.c_int64, (0, *values.shape)),
        None if importance is None else importance.ctypes,
    )
    return stored


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
