"""Write sound and broken exports of DistilBERT, ResNet-18 and Flan-T5 into FOLDER.

They are for exports.py and whole_calls.py. PHOTOS is a folder of images. It downloads the models,
and needs the extra `all`.
"""

import runpy
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

import converters
from workloads import BERT

_FLAN = "google/flan-t5-small"
_PROMPTS = """\
Translate to German: The train leaves at noon.
What is the boiling point of water?
Summarise: The council met on Monday and agreed to mend the bridge.
Is this review positive? I would not go back.
Name three fruits.
Write a short poem about rain.
"""
_SENTENCES = """\
A warm and funny film.
I walked out after twenty minutes.
The acting is fine, but the plot goes nowhere.
Easily the best thing that I have seen this year.
It is not as bad as people say.
Dull.
The soup was cold and the waiter was rude.
What a pleasant surprise!
It runs for two hours, and you feel each of them.
My children loved it, and so did I.
"""
_MEAN, _STD = (
    torch.tensor(each)[:, None, None] for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
)
_SCALED = "/net/layer2/layer2.0/Relu_output_0"


class Classifier(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, net: Any, fault: str) -> None:
        super().__init__()
        self.net, self.fault = net, fault

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        if self.fault == "cut":
            input_ids, attention_mask = input_ids[:, :64], attention_mask[:, :64]
        if self.fault == "mask":  # Still read, or the exporter would drop the input.
            attention_mask = attention_mask * 0 + 1
        return self.net(input_ids, attention_mask).logits


class Encoder(torch.nn.Module):  # type: ignore[misc]
    gives = "hidden"

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.net(input_ids, attention_mask).last_hidden_state


class Normalised(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, image: Any) -> Any:
        return self.net((image - _MEAN) / _STD)["logits"]


def distilbert(folder: Path) -> None:
    net = transformers.AutoModelForSequenceClassification.from_pretrained(BERT)
    (tokenizer := transformers.AutoTokenizer.from_pretrained(BERT)).save_pretrained(folder)
    tokens = tokenizer(["fine", "long " * 80], padding=True)
    example = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    for fault, name in (
        ("", "ok_{}"),
        ("mask", "bad_{}_mask_ignored"),
        ("cut", "bad_{}_cut_at_64"),
    ):
        path = folder / f"{name.format('float32')}.onnx"
        converters.export(Classifier(net, fault), example, path, {1: "tokens"})
        converters.dynamic(path, folder / f"{name.format('int8')}.onnx")
    (folder / "sentences.txt").write_text(_SENTENCES)
    truth = {path.stem: ("defect", "Slice" * ("cut" in path.stem)) for path in folder.glob("bad_*")}
    converters.write_settings(
        folder, truth, reference=f"hf://{BERT}", seeds="sentences.txt", seconds=60
    )


def flan_t5(folder: Path) -> None:
    """Nothing is planted: this encoder's own values are too large for float16."""
    net = transformers.T5EncoderModel.from_pretrained(_FLAN, dtype=torch.float32)
    (tokenizer := transformers.AutoTokenizer.from_pretrained(_FLAN)).save_pretrained(folder)
    tokens = tokenizer(_PROMPTS.splitlines()[:2], padding=True)
    example = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    source = converters.export(Encoder(net), example, folder / "source.onnx", {1: "tokens"})
    converters.half(source, folder / "bad_float16.onnx")
    (folder / "prompts.txt").write_text(_PROMPTS)
    truth = {"bad_float16": ("overflow", "")}
    converters.write_settings(folder, truth, seeds="prompts.txt", executions=200)


def resnet(folder: Path, photos: Path) -> None:
    net = runpy.run_path(str(Path(__file__).parents[1] / "examples/bfloat16_resnet.py"))[
        "ResNet18"
    ]()
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    pictures = (
        Image.open(each).convert("RGB").resize((128, 128)) for each in sorted(photos.iterdir())
    )
    batches = [
        {"image": np.asarray(each, np.float32).transpose(2, 0, 1)[None] / 255} for each in pictures
    ]
    source = converters.export(Normalised(net), batches[0], folder / "source.onnx")
    sound = converters.static(source, folder / "ok_int8.onnx", batches)
    converters.half(source, folder / "ok_float16.onnx")
    converters.edited(
        sound,
        folder / "bad_int8_scale.onnx",
        lambda graph: converters.change_constant(
            graph, f"{_SCALED}_scale", lambda scale: scale / 10
        ),
    )
    converters.write_settings(
        folder,
        {"bad_int8_scale": ("calibration", _SCALED)},
        seeds=str(photos.absolute()),
        inputs={"image": {"max_change": 0.016}},
        executions=400,
    )


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("photos", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path, photos: Path) -> None:
    for name in ("distilbert", "resnet18", "flan-t5"):
        (folder / name).mkdir(parents=True)
    flan_t5(folder / "flan-t5")
    resnet(folder / "resnet18", photos)
    distilbert(folder / "distilbert")


if __name__ == "__main__":
    main()
