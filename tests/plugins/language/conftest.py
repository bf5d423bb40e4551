from types import SimpleNamespace

import pytest

import decoders


@pytest.fixture(scope="package")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model = decoders.save_source(folder / "source")
    exact = decoders.export(model, folder / "float32.onnx")
    return SimpleNamespace(
        model=model,
        source=folder / "source",
        exact=exact,
        four_bit=decoders.four_bit(exact, folder / "4-bit.onnx", is_symmetric=False),
    )
