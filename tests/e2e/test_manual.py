"""Runs the code blocks of every page, in order, in a folder that holds what they assume.

A block whose first line is `# NAME` is a file. Other Python runs in one process, with any test
functions that it defines. Other TOML is a config. A command exits 0 unless it ends in `# exits N`,
and each line of a text block that follows one is part of what it printed.
"""

import re
import shlex
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import networks
from support import ROOT, command

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES += sorted(ROOT.glob("contrib/*/README.md"))
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
RUN_TESTS = "\n[test() for name, test in list(globals().items()) if name.startswith('test_')]"
NEEDS_A_SHELL = re.compile(r"[<>|&;$*?~#`(]")
# CI itself runs these.
ELSEWHERE = ("make ", ".ci/run")


def save_checkpoint(folder):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        image = tf.compat.v1.placeholder(tf.float32, (None, 28, 28, 1), "image")
        graph.add_to_collection("input_tensors", image)
        graph.add_to_collection("coverage_tensors", image[:, 0, :, 0] * tf.Variable(2.0))
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.train.Saver().save(session, str(folder / "model"))


@pytest.fixture(scope="module")
def assumed(tmp_path_factory):
    folder = shutil.copytree(ROOT / "plugins/tensorfuzz/demo", tmp_path_factory.mktemp("a") / "b")
    images = (np.load(folder / "digits.npz")["image"] + 1) / 2
    np.save(folder / "seeds.npy", images)
    (folder / "photos").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(np.uint8(255 * image[..., 0])).save(folder / f"photos/{number}.png")
    image, classifier = (
        keras.Input((28, 28, 1), name="image"),
        keras.saving.load_model(folder / "classifier.keras"),
    )
    model = keras.Model(image, keras.layers.Identity(name="logits")(classifier(2 * image - 1)))
    model.save(folder / "model.keras")
    model.export(folder / "model_int8", verbose=False)
    networks.to_litert(folder / "model_int8", optimizations=[tf.lite.Optimize.DEFAULT])
    (folder / "steps.py").write_text("def normalise(image): return 2 * image - 1")
    (folder / "churn.py").write_text("def score(x): return x.sum(axis=1)")
    (folder / "customers.csv").write_text("age,income,churned\n30,100,0\n50,900,1\n")
    save_checkpoint(folder / "checkpoints")
    return folder


class Shell:
    """Runs one page's lines. Its first search starts from nothing, and later ones are forked."""

    def __init__(self, installed):
        self._installed, self._has_searched = installed, False

    def run(self, line):
        line, _, status = line.partition("  # exits ")
        if line.startswith("tensorfuzz run") and not re.search(r"--executions|\.toml", line):
            # It would search for a minute, and whether it finds anything depends on the model.
            done = self._start(f"{line} --executions 500", None)
            assert done.returncode < 2, done.stderr
        else:
            done = self._start(line, int(status or 0))
        return done.stdout + done.stderr

    def _start(self, line, status):
        is_script = re.match(r"python \S+\.py", line)
        is_later_command = line.startswith("tensorfuzz ") and self._has_searched
        self._has_searched |= line.startswith(("tensorfuzz run", "tensorfuzz compare"))
        if (is_script or is_later_command) and not NEEDS_A_SHELL.search(line):
            return self._installed.fork(*shlex.split(line), status=status)
        return self._installed.run("sh", "-c", line, status=status)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text()) and "contrib" not in page.parts[-3:]],
    ids=lambda page: page.name,
)
def test_the_code_blocks_run(page, assumed, installed):
    shutil.copytree(assumed, ".", dirs_exist_ok=True)
    shell, script, printed = Shell(installed), "", None
    for language, text in BLOCK.findall(page.read_text()):
        if name := re.match(r"# (\S+\.(py|toml))\n", text):
            Path(name[1]).parent.mkdir(exist_ok=True)
            Path(name[1]).write_text(text)
        elif language == "python":
            script += text
        elif language == "toml":
            Path("block.toml").write_text(text)
            shell.run("tensorfuzz run block.toml --dry-run")
        elif language == "sh":
            for line in text.splitlines():
                if line and not line.startswith(("#", *ELSEWHERE)):
                    printed = shell.run(line)
        elif language == "text" and printed is not None:
            assert all(line in printed for line in text.splitlines()), printed
    Path("blocks.py").write_text(script + RUN_TESTS)
    installed.fork("python", "blocks.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_page_of_built_ins_is_up_to_date(installed):
    generated = installed.run(sys.executable, ROOT / "docs/generate_built_ins.py").stdout
    assert generated == (ROOT / "docs/built-ins.md").read_text()
    assert "|  |\n" not in generated, "An option has no docstring."


def test_the_reference_names_every_command_and_flag():
    rows = re.findall(
        r"^\| `(\w+)\b.*\|(.*)\|$",
        (ROOT / "docs/configuration.md").read_text().partition("## Command line")[2],
        re.M,
    )
    commands = re.findall(r"^  (\w+)  ", command("--help").stdout.partition("Commands:")[2], re.M)
    assert sorted(name for name, _ in rows) == commands
    for name, flags in rows:
        flags = flags.replace("those of `run`", dict(rows)["run"])
        offered = re.findall(r"^  (?:-\w, )?(--[\w-]+)", command(name, "--help").stdout, re.M)
        assert {*re.findall(r"--[\w-]+", flags), "--help"} == set(offered)
