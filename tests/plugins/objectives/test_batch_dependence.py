from pathlib import Path

import numpy as np
import pytest
import torch

import tensorfuzz
from support import OFF, SEEDS, command, fuzz, sound

TEXTS = ["good", "a very good film", "not bad"]


def centred(x):
    return x - x.mean(axis=0)


def only_finding(model, *seeds, **settings):
    result = fuzz(model, *seeds, **settings)
    assert [finding.objective for finding in result.findings] == ["batch_dependence"]
    assert not result.flaky
    return result.findings[0]


def test_it_is_found_unasked_with_the_one_mate_that_it_takes():
    finding = only_finding(centred)
    batch = np.concatenate([finding.mates["x"], finding.inputs["x"][None]])
    assert len(batch) == 2
    assert not np.allclose(centred(batch)[1], 0)
    assert finding.detail.startswith("beside 1 other row, element")


def test_a_rare_mate_that_spoils_the_others_is_found():
    finding = only_finding(lambda x: x / 2 if (x > 0.99).any() else x)
    assert finding.mates["x"].max() > 0.99 >= finding.inputs["x"].max()


def test_a_result_that_follows_the_place_in_the_batch_is_found():
    finding = only_finding(lambda x: x + np.arange(len(x))[:, None])
    assert finding.detail.startswith("in a batch of 2 copies")


def test_rounding_that_the_search_magnifies_is_not_dependence():
    def near_a_pole(x):
        rounded = x[:, 0] * np.float32(1 + 1e-7 * (len(x) > 1))
        return 1 / (np.abs(rounded - np.float32(0.75)) + np.float32(1e-12))

    assert fuzz(near_a_pole, executions=5000).clean


def test_a_random_model_is_not_blamed():
    rng = np.random.default_rng(0)
    result = fuzz(lambda x: x + rng.random(x.shape))
    assert result.clean
    assert any("`batch_dependence` compares its means" in note for note in result.notes)


@pytest.mark.parametrize("noise", [1e-3, 0.03])
def test_a_random_model_that_mixes_its_rows_is_found(noise):
    rng = np.random.default_rng(0)
    result = fuzz(lambda x: centred(x) + rng.normal(0, noise, x.shape))
    assert [finding.objective for finding in result.findings] == ["batch_dependence"]
    assert "has a mean of" in result.findings[0].detail


@pytest.mark.parametrize("mixes", [False, True])
def test_random_labels_are_checked_by_how_often_they_come(mixes):
    rng = np.random.default_rng(0)

    def sampled(x):
        label = x[:, 0] > (x[:, 0].mean() + 1e-3 if mixes else 0.5)
        return np.where(rng.random(len(x)) < 0.1, 2, label)

    assert fuzz(sampled, executions=2000).clean != mixes


def test_random_texts_that_never_repeat_give_no_verdict():
    rng = np.random.default_rng(0)
    result = fuzz(lambda x: [str(rng.random()) for _ in x])
    assert (result.findings, result.clean) == ((), False)
    assert "objectives.batch_dependence.enabled = false" in result.unchecked[0]


def test_a_finding_is_stored_exported_and_replayed_with_its_mates():
    finding, quiet = only_finding(centred, run_dir="run"), {"reporters": {"console": OFF}}
    for stored in (
        tensorfuzz.load_run("run").findings[0].mates["x"],
        np.load(finding.path)["mates/x"],
    ):
        np.testing.assert_array_equal(stored, finding.mates["x"])
    assert "Mates" in Path("run/report.html").read_text()
    assert tensorfuzz.replay("run", sound, **quiet).clean
    assert command("export", "run", "-o", "found.npz").returncode == 0
    for source in ("found.npz", finding.path, "run"):
        assert fuzz(centred, SEEDS[:1], regressions=source, executions=4).findings


def test_a_replay_uses_the_mates_that_were_found():
    def model(x):
        return x / 2 if (x > 0.99).any() else x

    only_finding(model, run_dir="run")
    assert tensorfuzz.replay("run", model, reporters={"console": OFF}).findings


def padded(text):
    width = max(map(len, text)) + 1
    ids = np.array([[*map(ord, f"^{each}".ljust(width, "\0"))] for each in text], float)
    return {"ids": ids, "attention_mask": (ids > 0).astype(int)}


def masked_mean(ids, attention_mask):
    return (ids * attention_mask).sum(axis=1) / attention_mask.sum(axis=1)


def plain_mean(ids, attention_mask):
    return ids.mean(axis=1)


def test_a_model_that_reads_its_padding_is_found():
    assert fuzz({"use": masked_mean, "preprocess": padded}, TEXTS).clean
    assert fuzz({"use": lambda ids: ids + 1, "preprocess": padded}, TEXTS).clean
    finding = only_finding({"use": plain_mean, "preprocess": padded}, TEXTS)
    assert len(str(finding.mates["text"][0])) > len(str(finding.inputs["text"]))


@pytest.mark.parametrize("length", [None, 17])
def test_padding_that_the_seeds_hold_is_checked_by_their_mask(length):
    def of_length(model):
        return lambda ids, attention_mask: model(
            ids.reshape(len(ids), length or -1), attention_mask
        )

    assert fuzz(of_length(masked_mean), padded(TEXTS)).clean
    finding = only_finding(of_length(plain_mean), padded(TEXTS))
    assert finding.detail.startswith("with other padding")
    assert finding.mates is None


def test_batch_statistics_in_training_are_by_design():
    result = fuzz({"use": torch.nn.BatchNorm1d(2), "training": True}, SEEDS.reshape(4, 2, 3))
    assert result.clean
    assert sum("share their batch statistics by design" in note for note in result.notes) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_dynamic_quantisation_is_by_design_but_hides_no_large_dependence():
    class Block(torch.nn.Module):
        def __init__(self, mixes):
            super().__init__()
            self.linear, self.mixes = torch.nn.Linear(6, 4), mixes

        def forward(self, x):
            return self.linear(x).cumsum(0) if self.mixes else self.linear(x)

    def quantised(mixes):
        torch.manual_seed(0)
        return torch.ao.quantization.quantize_dynamic(Block(mixes))

    assert fuzz(quantised(False), executions=200).clean
    assert only_finding(quantised(True), executions=200).is_seed
