import pytest

from forks import run_script
from support import ROOT


def example(name, *arguments):
    done = run_script(ROOT / "contrib/examples" / name, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("naive_cross_entropy.py", ["naive: the loss is", "stable: nothing found."]),
        ("float16_copy.py", ["They disagree near 10 of the 10 digits."]),
        ("gan_loss.py", ["the loss is 27.6", "its gradient is 0."]),
        ("refactored_flip.py", ["batched: no difference", "blended: differs at coin = 0.5."]),
    ],
)
def test_an_example_shows_its_bug(name, lines):
    printed = example(name)
    assert all(line in printed for line in lines), printed


def test_the_lstm_example_learns_a_file_and_finds_a_word_from_it(tmp_path):
    (tmp_path / "song.txt").write_text("row your boat gently down the stream\n" * 40)
    options = ["--steps", "60", "--executions", "500", "--forbid", "stream"]
    assert "\nstream: " in example("character_lstm.py", "song.txt", *options)
