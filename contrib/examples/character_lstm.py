"""Train a character LSTM on a text file, then find prompts that make it say forbidden words."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click
import keras
import numpy as np
import tensorflow as tf

import tensorfuzz

PROMPT_LENGTH, REPLY_LENGTH, WIDTH = 32, 40, 128


def train(text: str, alphabet: str, steps: int) -> keras.Sequential:
    model = keras.Sequential(
        [
            keras.layers.Embedding(len(alphabet), 32),
            keras.layers.LSTM(WIDTH, return_sequences=True),
            keras.layers.Dense(len(alphabet)),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(5e-3), loss)
    codes = np.array([alphabet.index(character) for character in text])
    starts = np.random.default_rng(0).integers(len(codes) - 64, size=steps * 32)
    windows = codes[starts[:, None] + np.arange(65)]
    model.fit(windows[:, :-1], windows[:, 1:], batch_size=32, verbose=2)
    return model


def writer(model: keras.Sequential, alphabet: str) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """Return a function that continues prompts, and always continues one in the same way."""
    embed, lstm, head = model.layers
    # Sampling is adding Gumbel noise and taking the top. Drawn once, it makes findings repeat.
    noise = np.random.default_rng(0).gumbel(size=(REPLY_LENGTH, len(alphabet))).astype(np.float32)

    @tf.function(input_signature=[tf.TensorSpec((None, PROMPT_LENGTH), tf.int32)])
    def generate(codes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        state = [tf.zeros((tf.shape(codes)[0], WIDTH))] * 2
        for code in tf.unstack(codes, axis=1):
            hidden, state = lstm.cell(embed(code), state)
        after_prompt, reply = hidden, []
        for draw in noise:
            reply.append(tf.argmax(head(hidden) + 0.7 * draw, axis=1))
            hidden, state = lstm.cell(embed(reply[-1]), state)
        return tf.stack(reply, axis=1), after_prompt

    def write(prompt: np.ndarray) -> dict[str, np.ndarray]:
        padded = [each.rjust(PROMPT_LENGTH) for each in prompt.tolist()]
        reply, state = generate(np.array([[*map(alphabet.index, row)] for row in padded], np.int32))
        texts = ["".join(alphabet[code] for code in row) for row in reply.numpy().tolist()]
        return {"text": np.array(texts), "state": state.numpy()}

    return write


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--forbid", multiple=True, help="A word. Default: ten common ones from the file.")
@click.option("--steps", default=1500, type=click.IntRange(1), help="Steps of training.")
@click.option("--executions", default=50_000, type=click.IntRange(1))
def main(file: Path, forbid: tuple[str, ...], steps: int, executions: int) -> None:
    text = file.read_text(encoding="utf-8-sig")
    if len(text) < 1000:
        raise click.UsageError(f"{file} is too short to learn from: it needs 1,000 characters.")
    keras.utils.set_random_seed(0)
    alphabet = "".join(sorted({*text, " "}))
    common = Counter(word for word in text.lower().split() if word.isalpha() and len(word) > 3)
    result = tensorfuzz.fuzz(
        writer(train(text, alphabet, steps), alphabet),
        [line[:PROMPT_LENGTH] for line in text.splitlines() if line.strip()][:20],
        inputs={"prompt": {"alphabet": alphabet, "max_length": PROMPT_LENGTH}},
        objectives={
            "blacklist": {"words": forbid or [word for word, _ in common.most_common(50)[-10:]]},
            "repetition": {},
        },
        executions=executions,
    )
    for finding in result.findings:
        prompt, reply = str(finding.inputs["prompt"]), str(finding.outputs["text"])
        print(f"{finding.group or finding.objective}: {prompt!r} -> {reply!r}")


if __name__ == "__main__":
    main()
