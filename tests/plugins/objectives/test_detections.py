"""Detectors, whose results are compared as sets."""

import numpy as np
import pytest
import torch

import tensorfuzz
from support import OFF, fuzz

LIMITS = {"image": {"range": (0, 1)}}
CELLS = np.array([[x, y, x + 2, y + 2] for y in range(0, 8, 2) for x in range(0, 8, 2)], np.float32)


def images(counts=(1, 3, 2, 0, 4, 2)):
    rng = np.random.default_rng(0)
    made = rng.uniform(0, 0.3, (len(counts), 1, 8, 8)).astype(np.float32)
    for image, count in zip(made, counts, strict=True):
        for x, y, right, bottom in rng.permutation(CELLS)[:count].astype(int):
            image[0, y:bottom, x:right] = rng.uniform(0.7, 0.9, (2, 2))
    return {"image": made}


def detector(order=1, threshold=0.5, most=None, fault=lambda found: found, packed=False):
    """It takes a batch of one image. `order` also settles ties."""

    def detect(image):
        scores = image.reshape(4, 2, 4, 2).mean(axis=(1, 3)).ravel()
        kept = np.flatnonzero(scores > threshold)[::order]
        kept = kept[np.argsort(-scores[kept], kind="stable")[:most]] if most else kept
        found = fault({"boxes": CELLS[kept], "scores": scores[kept], "labels": kept % 3})
        return np.column_stack(list(found.values())).astype(np.float32) if packed else found

    return detect


def compared(model, reference, compare, seeds=None, **settings):
    settings = {"inputs": LIMITS, "max_findings": 1} | settings
    return fuzz(model, seeds or images(), reference=reference, compare=compare, **settings)


@pytest.mark.parametrize("compare", [False, True])
@pytest.mark.parametrize("shared", [{}, {"most": 3}, {"packed": True}])
def test_another_order_a_tie_and_a_score_at_the_threshold_are_no_fault(shared, compare):
    model = detector(order=-1, threshold=0.5 - 1e-6, **shared)
    seeds = images()
    seeds["image"][-2], seeds["image"][-1] = 0.5, 1  # All at the threshold, and all tied.
    assert compared(model, detector(**shared), compare, seeds, executions=300).clean


def moved(found):
    return found | {"boxes": found["boxes"] + np.float32(0.5) * (found["scores"][:, None] > 0.95)}


def relabelled(found):
    return found | {"labels": found["labels"] + (found["scores"] > 0.95)}


@pytest.mark.parametrize("compare", [False, True])
@pytest.mark.parametrize(
    ("faulty", "said"),
    [
        ({"threshold": 0.55}, "the model lacks the detection"),
        ({"threshold": 0.45}, "the model adds the detection"),
        ({"most": 6}, "it has 6 and the reference"),
        ({"fault": moved}, "detection"),
        ({"fault": relabelled}, "detection"),
    ],
)
def test_a_missing_moved_or_relabelled_box_is_a_fault(faulty, said, compare):
    (finding,) = compared(detector(**faulty), detector(), compare, executions=2000).findings
    assert finding.objective == ("defect" if compare else "disagreement")
    assert said in finding.detail


@pytest.mark.parametrize("counts", [(1, 1, 1), (0, 0, 0)])
def test_seeds_may_all_have_one_detection_or_none(counts):
    assert compared(detector(order=-1), detector(), False, images(counts), executions=300).clean
    assert compared(detector(threshold=0.6), detector(), False, images(counts)).findings


def test_a_black_box_that_rounds_its_boxes_is_held_to_a_budget_in_pixels():
    def rounded(found):
        return found | {"boxes": found["boxes"] + np.float32(0.25)}

    def result(**budget):
        model, objectives = detector(order=-1, fault=rounded), {"budget": budget}
        return compared(model, detector(), True, objectives=objectives, executions=100)

    assert "atol = 0.5" in " ".join(result().unchecked)
    assert result(atol=0.5).clean
    assert result(atol=0.1).findings[0].kind == "budget"


def test_one_box_for_each_anchor_is_no_set():
    def anchors(order):
        def model(image):
            scores = image.reshape(-1, 4, 2, 4, 2).mean(axis=(2, 4)).reshape(-1, 16)
            return {"boxes": (CELLS * scores[..., None])[:, ::order], "scores": scores[:, ::order]}

        return model

    assert compared(anchors(-1), anchors(1), False).findings[0].is_seed


def test_a_run_on_detections_is_replayed():
    compared(detector(threshold=0.55), detector(), False, run_dir="run", executions=2000)
    settings = {"reference": detector(), "reporters": {"console": OFF}}
    assert tensorfuzz.replay("run", detector(threshold=0.55), **settings).findings
    assert tensorfuzz.replay("run", detector(), **settings).clean


class Detector(torch.nn.Module):
    def __init__(self, returns_early):
        super().__init__()
        self.returns_early = returns_early

    def forward(self, image):
        scores = image.reshape(4, 2, 4, 2).mean((1, 3)).flatten()
        kept = torch.nonzero(scores > 0.5)[:, 0]
        if self.returns_early and kept.numel() == 0:
            return image.new_zeros(0, 4), image.new_zeros(0)
        shape = (kept.shape[0], -1) if self.returns_early else (-1, 4)
        return torch.tensor(CELLS).reshape(16, 2, 2)[kept].reshape(shape), scores[kept]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("returns_early", [True, False])
def test_an_export_that_raises_when_there_is_nothing_to_detect(returns_early, batched):
    source, seeds = Detector(returns_early), images((1, 3, 2))
    example = torch.tensor(seeds["image"][:1] if batched else seeds["image"][0])
    names = {"input_names": ["image"], "output_names": ["output_0", "output_1"]}
    torch.onnx.export(source, (example,), "model.onnx", dynamo=False, **names)
    model, reference = (
        {"path": "model.onnx", "batched": batched},
        {"use": source, "batched": batched},
    )
    result = compared(model, reference, True, seeds, executions=300)
    assert [each.objective for each in result.findings] == ["crash"] * returns_early
    assert result.clean != returns_early


class InTorchvisionsStyle(Detector):
    def forward(self, image):
        found = (Detector.forward(self, each) for each in image)
        return [{"boxes": boxes, "scores": scores} for boxes, scores in found]


@pytest.mark.filterwarnings("ignore")
def test_a_list_with_a_mapping_for_each_image_is_paired_with_its_export():
    seeds, names = (
        images((1, 3, 2)),
        {"input_names": ["image"], "output_names": ["boxes", "scores"]},
    )
    example = torch.tensor(seeds["image"][0])
    torch.onnx.export(Detector(False), (example,), "model.onnx", dynamo=False, **names)
    model = {"path": "model.onnx", "batched": False}
    assert compared(model, InTorchvisionsStyle(False), True, seeds, executions=100).clean


class Suppress(torch.nn.Module):
    """Boxes are a centre and a size. Those that are suppressed come back as zeros."""

    def __init__(self, in_float32):
        super().__init__()
        self.in_float32 = in_float32

    def forward(self, boxes, scores):
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        boxes = boxes.gather(1, order[..., None].expand(-1, -1, 4))
        centre, size = (boxes.float() if self.in_float32 else boxes).split(2, -1)
        low, high = centre - size / 2, centre + size / 2
        sides = torch.minimum(high[:, :, None], high[:, None])
        sides = (sides - torch.maximum(low[:, :, None], low[:, None])).clamp(min=0)
        shared, area = sides[..., 0] * sides[..., 1], size[..., 0] * size[..., 1]
        keep = ~(shared / (area[:, :, None] + area[:, None] - shared) > 0.5).triu(1).any(1)
        return {"boxes": boxes * keep[..., None], "scores": scores * keep}


@pytest.mark.parametrize("in_float32", [False, True])
def test_areas_that_overflow_are_a_fault_and_scores_that_underflow_to_a_tie_are_not(in_float32):
    rng = np.random.default_rng(0)
    boxes = rng.uniform(40, 120, (8, 2, 4)).repeat(2, 1) + rng.uniform(-2, 2, (8, 4, 4))
    scores = rng.uniform(0.3, 0.9, (8, 4))
    scores[0, :2] = 1e-9, 2e-9
    seeds = {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}
    model = {"use": Suppress(in_float32), "precision": "float16"}
    limits = {"boxes": {"range": (8, 640)}, "scores": {"range": (0, 1)}}
    result = compared(model, Suppress(in_float32), True, seeds, inputs=limits)
    assert [each.kind for each in result.findings] == ["overflow"] * (not in_float32)
