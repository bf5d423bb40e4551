import copy
import itertools
import time

import numpy as np
import pytest
import torch
from onnx import numpy_helper

import decoders
import tensorfuzz
from decoders import PROMPTS, as_if_all_ones, compare, edited, found
from support import OFF
from tensorfuzz import ConfigError

LOGITS = {("defect", "logits")}
FORMATS = {
    "float16": lambda llama: decoders.half(llama.exact, "half.onnx"),
    "int8": lambda llama: decoders.int8(llama.exact, "int8.onnx"),
    "4-bit": lambda llama: llama.four_bit,
    "4-bit, rounding its activations": lambda llama: decoders.four_bit(
        llama.exact, "rounding.onnx", accuracy_level=4
    ),
}


def change_constant(graph, is_chosen, change):
    stored = (each.t for node in graph.node for each in node.attribute if each.type == each.TENSOR)
    for tensor in (*graph.initializer, *stored):
        if is_chosen(values := numpy_helper.to_array(tensor)):
            tensor.CopyFrom(numpy_helper.from_array(change(values.copy()), tensor.name))


def smaller_epsilon(graph):
    change_constant(graph, lambda v: v.size == 1 and 0 < v < 2e-6, lambda v: np.asarray(v * 50))


@pytest.mark.quick
def test_a_float32_export_passes(llama):
    result = compare(decoders.with_files_of(llama.source, llama.exact), llama.source)
    assert result.clean
    assert result.measurements["budget"]["kl"] < 1e-6
    assert result.measurements["budget"]["top_token_agreement"] == 1
    assert "the longest of 256" in result.measurements["defect"]["method"]


@pytest.mark.parametrize("name", FORMATS)
def test_rounding_is_no_defect(llama, name):
    result = compare(FORMATS[name](llama), llama.source)
    assert result.clean, (found(result), result.unchecked)
    assert result.measurements["budget"]["kl"] > 0


def test_a_budget_is_not_judged_on_some_of_the_seeds(llama, monkeypatch):
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    budget = {"budget": {"max_kl": 1e-9}}
    result = compare(llama.four_bit, llama.source, objectives=budget, executions=None, seconds=7)
    assert not found(result)
    assert "The time ran out before every seed was checked. Raise `seconds`." in result.unchecked


@torch.no_grad()
def test_the_kl_divergence_is_the_runtimes_and_is_held_to_the_budget(llama):
    import onnxruntime
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(llama.source)
    session, terms, agreeing = onnxruntime.InferenceSession(llama.four_bit), [], []
    for ids in map(np.array, ([each] for each in tokenizer(PROMPTS)["input_ids"])):
        fed = {each.name: np.zeros((1, 2, 0, 16), "f") for each in session.get_inputs()}
        fed |= {"input_ids": ids, "attention_mask": ids * 0 + 1}
        fed["position_ids"] = np.arange(ids.shape[1])[None]
        ours = torch.tensor(session.run(["logits"], fed)[0][0]).log_softmax(-1)
        theirs = llama.model(torch.tensor(ids)).logits[0].log_softmax(-1)
        terms += (theirs.exp() * (theirs - ours)).sum(-1).tolist()
        agreeing += (ours.argmax(-1) == theirs.argmax(-1)).tolist()
    budget = {"max_kl": float(np.mean(terms) / 2), "min_agreement": 0.999}
    result = compare(llama.four_bit, llama.source, objectives={"budget": budget})
    assert result.measurements["budget"]["kl"] == pytest.approx(np.mean(terms), rel=1e-3)
    assert result.measurements["budget"]["top_token_agreement"] == np.mean(agreeing)
    assert [each.kind for each in result.findings] == ["budget", "budget"]


def test_lost_zero_points_name_their_node(llama):
    def lose(graph):
        del next(n for n in graph.node if "layers.1/self_attn/k_proj" in n.name).input[3]

    result = compare(edited(llama.four_bit, lose), llama.source, run_dir="run")
    assert found(result) == LOGITS
    (finding,) = result.findings
    assert all("layers.1/self_attn/k_proj" in each for each in finding.culprits), finding.cause
    assert "in layer 1" in finding.cause
    assert "token 2 of 2" in finding.detail  # A first token attends to nothing else.
    assert "The source expects" in (result.run_dir / "report.html").read_text()
    assert tensorfuzz.replay("run", reporters={"console": OFF}).findings
    assert tensorfuzz.replay("run", llama.four_bit, reporters={"console": OFF}).clean


def test_a_wrong_epsilon_shows_through_4_bits_of_rounding(llama):
    result = compare(edited(llama.four_bit, smaller_epsilon), llama.source)
    assert found(result) == LOGITS
    assert "the norms' epsilon" in result.findings[0].culprits
    assert "layers.0/input_layernorm" in result.findings[0].culprits[0]
    loose = {"defect": {"tolerance": 0.05}}
    assert compare("edited.onnx", llama.source, objectives=loose).clean


@pytest.mark.parametrize(
    "change",
    [lambda rows: rows * 0, lambda rows: rows[::-1]],
    ids=["zeroed", "swapped"],
)
def test_the_embedding_of_a_token_that_no_seed_has_is_checked(llama, change):
    def damage(table):
        table[[90, 91]] = change(table[[90, 91]])
        return table

    def edit(graph):
        change_constant(graph, lambda values: values.shape == (320, 64), damage)

    result = compare(edited(llama.exact, edit), llama.source, executions=10)
    (finding,) = (each for each in result.findings if each.group == "logits")
    assert str(finding.inputs["input"]) in ("y", "z")


def swap_caches(graph):
    names = {"present.0.value": "present.1.value", "present.1.value": "present.0.value"}
    for node in graph.node:
        for listed in node.input, node.output:
            listed[:] = [names.get(each, each) for each in listed]


@pytest.mark.parametrize(
    ("edit", "groups"),
    [
        (swap_caches, {"decoding in steps"}),
        (lambda g: as_if_all_ones(g, "position_ids", "input_ids", True), {"decoding in steps"}),
        (lambda g: as_if_all_ones(g, "attention_mask", "attention_mask"), {"padding on the left"}),
    ],
    ids=["caches swapped", "positions restart", "mask ignored"],
)
def test_a_fault_in_the_cache_or_mask_needs_no_reference(llama, edit, groups):
    broken = decoders.with_files_of(llama.source, edited(llama.four_bit, edit))
    settings = {"executions": 8, "reporters": {"console": OFF}}
    result = tensorfuzz.fuzz({"path": broken, "max_new_tokens": 2}, PROMPTS, **settings)
    assert found(result) == {("defect", each) for each in groups}
    assert len(str(result.findings[0].inputs["input"])) < 12
    assert {each.group for each in compare(broken, llama.source).findings} >= groups


def test_a_dropped_window_shows_only_past_its_length():
    model = decoders.save_source("source", "Mistral", sliding_window=100, num_hidden_layers=1)
    assert compare(decoders.export(model, "sound.onnx", window=100), "source", executions=8).clean
    result = compare(decoders.export(model, "broken.onnx"), "source", executions=8)
    assert found(result) == LOGITS
    assert "token 101 of 101" in result.findings[0].detail


def test_an_overflow_that_leaves_no_nan_is_named():
    model = decoders.save_source("source", num_hidden_layers=1)
    with torch.no_grad():
        model.model.embed_tokens.weight *= 3000  # The norm squares this past float16's range.
        model.lm_head.weight *= 10
    model.save_pretrained("source")
    half = decoders.half(decoders.export(model, "float32.onnx"), "half.onnx")
    result = compare(half, "source", executions=8)
    assert found(result) == {("overflow", "")}
    assert result.findings[0].culprits == ("/lm/model/layers.0/input_layernorm/Pow",)


def test_weights_that_are_not_this_sources_give_no_verdict(llama):
    other = copy.deepcopy(llama.model)
    with torch.no_grad():
        for weight in other.parameters():
            weight += 0.01 * torch.randn_like(weight)
    other.save_pretrained("other")
    decoders.save_tokeniser("other")
    result = compare(llama.four_bit, "other", executions=8)
    assert not result.findings
    assert "objectives.budget.max_kl" in result.unchecked[0]
    assert compare(
        llama.four_bit, "other", executions=8, objectives={"budget": {"max_kl": 1}}
    ).clean


def test_token_ids_and_a_live_source_will_do(llama):
    ids = {"input_ids": np.random.default_rng(0).integers(0, 320, (4, 9))}
    assert compare(llama.four_bit, llama.model, ids).clean
    assert found(compare(edited(llama.four_bit, smaller_epsilon), llama.model, ids)) == LOGITS


@pytest.mark.parametrize(
    "seeds",
    [
        {"label": ["x", "x", "x"], "text": PROMPTS},
        {"input_ids": [np.arange(200, 230), np.arange(5, 34), np.arange(40, 68)]},
    ],
    ids=["beside a label", "of several lengths"],
)
def test_the_rounding_is_measured_on_the_seeds_own_tokens(llama, seeds):
    tight = {"budget": {"max_kl": 1e-9}}
    result = compare(llama.four_bit, llama.source, seeds, executions=6, objectives=tight)
    assert [each.kind for each in result.findings] == ["budget"]
    assert result.measurements["budget"]["positions"] == (87 if "input_ids" in seeds else 59)


def test_the_source_must_be_a_language_model(llama):
    with pytest.raises(ConfigError, match="must be compared with another"):
        compare(decoders.with_files_of(llama.source, llama.exact), lambda text: text)


def test_a_model_too_large_for_the_memory_is_refused_before_it_is_loaded(llama):
    def pretend(graph):
        huge = graph.initializer.add(name="huge", data_type=1, dims=[10**6, 10**6])
        huge.data_location = huge.EXTERNAL
        huge.external_data.add(key="location", value="never-read.bin")

    with pytest.raises(ConfigError, match=r"1,000\.0 billion weights.*10,000\.0 GB"):
        compare(edited(llama.exact, pretend), llama.source)
