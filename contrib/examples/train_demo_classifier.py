"""Make the classifier and the digits that `tensorfuzz demo` ships with.

python contrib/examples/train_demo_classifier.py plugins/tensorfuzz/demo [--mnist mnist.npz]
"""

import argparse
from pathlib import Path

import keras
import numpy as np


def load_mnist(path: Path | None) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training set and the test set, with pixels in [-1, 1]."""
    if path is None:
        sets = keras.datasets.mnist.load_data()
    else:
        with np.load(path) as file:
            sets = [(file[f"x_{name}"], file[f"y_{name}"]) for name in ("train", "test")]
    return [((x[..., None] / 127.5 - 1).astype(np.float32), y.astype(np.int32)) for x, y in sets]


def build_classifier() -> keras.Model:
    image = keras.Input((28, 28, 1), name="image")
    hidden = keras.layers.Flatten(name="flatten")(image)
    hidden = keras.layers.Dense(48, activation="relu", name="hidden1")(hidden)
    hidden = keras.layers.Dense(32, activation="relu", name="hidden2")(hidden)
    return keras.Model(image, keras.layers.Dense(10, name="logits")(hidden), name="classifier")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write classifier.keras and digits.npz")
    parser.add_argument("--mnist", type=Path, help="a local mnist.npz; by default Keras fetches it")
    arguments = parser.parse_args()

    keras.utils.set_random_seed(0)
    (train_x, train_y), (test_x, test_y) = load_mnist(arguments.mnist)
    trained = build_classifier()
    trained.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    trained.fit(train_x, train_y, batch_size=128, epochs=5, verbose=2)

    logits = trained.predict(np.concatenate([test_x, train_x]), batch_size=4096, verbose=0)
    accuracy = np.mean(logits[: len(test_y)].argmax(axis=1) == test_y)
    widest = np.ptp(logits, axis=1).max()
    print(f"Test accuracy {accuracy:.1%}. The widest gap between logits is {widest:.1f}.")
    if widest > 80:  # Near 87, a float32 probability rounds to 0.
        raise SystemExit("The naive loss could fail on MNIST itself, which would spoil the demo.")

    shipped = build_classifier()  # Without the optimiser's state, which would triple the file.
    shipped.set_weights(trained.get_weights())
    shipped.save(arguments.folder / "classifier.keras")
    np.savez_compressed(arguments.folder / "digits.npz", image=test_x[:10], label=test_y[:10])


if __name__ == "__main__":
    main()
