"""Train six small networks on MNIST, and write sound and broken exports of them into FOLDER.

Each fault is planted in the float graph, which then goes through ONNX Runtime's own converters.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from onnxruntime.quantization import QuantFormat, QuantType

import converters
import own_networks
from converters import change_constant, set_attribute

_Fault = tuple[str, Callable[[Any], object]]


def _attribute(node: str, **attributes: Any) -> _Fault:
    return node, partial(set_attribute, node=node, **attributes)


def _constant(node: str, at: int, change: Callable[[np.ndarray], Any]) -> _Fault:
    def edit(graph: Any) -> None:
        change_constant(graph, next(n for n in graph.node if n.name == node).input[at], change)

    return node, edit


def _operator(node: str, kind: str) -> _Fault:
    return node, lambda graph: setattr(
        next(n for n in graph.node if n.name == node), "op_type", kind
    )


_NETWORKS: dict[str, tuple[Callable[[], Any], dict[str, _Fault]]] = {
    "mobile": (own_networks.mobile, {
        "pool_counts_padding": _attribute("/15/AveragePool", count_include_pad=0),
        "padding_on_one_side": _attribute("/3/Conv", pads=[0, 0, 1, 1]),
    }),
    "residual": (own_networks.Residual, {
        "slope": _attribute("/stem/stem.2/LeakyRelu", alpha=0.01),
        "kernel_transposed": _constant("/body/body.3/Conv", 1, lambda w: w.swapaxes(2, 3)),
    }),
    "attending": (own_networks.Attending, {
        "softmax_axis": _attribute("/softmax/Softmax", axis=1),
        "weight_transposed": _constant("/key/MatMul", 1, np.transpose),
        "epsilon": _attribute("/norm/LayerNormalization", epsilon=0.1),
    }),
    "recurrent": (own_networks.Recurrent, {
        "gate_order": _constant("/lstm/LSTM", 2, lambda w: np.roll(w, 48, axis=1)),
    }),
    "autoencoder": (own_networks.Autoencoder, {
        "corners": _attribute("/up/Resize", coordinate_transformation_mode="align_corners"),
        "activation": _operator("/down/down.3/Tanh", "Softsign"),
    }),
    "regressor": (own_networks.Regressor, {
        "bias_lost": _constant("/hidden/hidden.3/Gemm", 2, np.zeros_like),
    }),
}  # fmt: skip


def _write(folder: Path, network: Any, faults: dict[str, _Fault], images: np.ndarray) -> None:
    def static(source: Path, name: str, data: np.ndarray = images[50:], **options: Any) -> None:
        converters.static(source, folder / f"{name}.onnx", [{"image": data}], **options)

    np.savez(folder / "seeds.npz", image=images[:50])
    source = converters.export(network, {"image": images[:1]}, folder / "source.onnx")
    unsigned = {
        "activation_type": QuantType.QUInt8,
        "weight_type": QuantType.QUInt8,
        "reduce_range": False,
    }
    static(source, "ok_int8")
    static(
        source,
        "ok_uint8_operators",
        quant_format=QuantFormat.QOperator,
        per_channel=False,
        **unsigned,
    )
    converters.dynamic(source, folder / "ok_int8_dynamic.onnx", reduce_range=True)
    converters.half(source, folder / "ok_float16.onnx")
    converters.fused(source, folder / "ok_fused.onnx")
    static(source, "bad_int8_dim", images[50:] / 4)
    static(source, "bad_int8_unscaled", images[50:] * 255)
    truth = dict.fromkeys(("bad_int8_dim", "bad_int8_unscaled"), ("calibration", ""))
    for name, (node, edit) in faults.items():
        broken = converters.edited(source, folder / f"bad_float32_{name}.onnx", edit)
        static(broken, f"bad_int8_{name}")
        converters.dynamic(broken, folder / f"bad_dynamic_{name}.onnx", reduce_range=True)
        truth |= {f"bad_{form}_{name}": ("defect", node) for form in ("float32", "int8", "dynamic")}
    converters.write_settings(folder, truth, executions=5000)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("mnist", type=click.Path(exists=True, dir_okay=False))
def main(folder: Path, mnist: str) -> None:
    with np.load(mnist) as data:
        images, tests = (
            data[name][:, None].astype(np.float32) / 255 for name in ("x_train", "x_test")
        )
        labels = torch.tensor(data["y_train"]).long()
    for name, (make, faults) in _NETWORKS.items():
        torch.manual_seed(0)
        (folder / name).mkdir(parents=True)
        _write(
            folder / name,
            own_networks.trained(make(), torch.tensor(images), labels),
            faults,
            tests[:550],
        )


if __name__ == "__main__":
    main()
