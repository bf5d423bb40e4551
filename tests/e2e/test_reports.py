"""report.html in a real browser, and the JUnit file in a real parser."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from support import OFF, SEEDS, breaks_above, fuzz, sound
from tensorfuzz import TensorFuzzError, Verdict

RUDE = "</pre><script>document.title='run'</script><img src=x onerror=alert(1)>&amp;]]>\x1b[2J"
SHOWN = RUDE.replace("\x1b", "\\x1b")
NO_NETWORK = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=NO_NETWORK)


@pytest.fixture
def report(browser):
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))

    def of(model, seeds=SEEDS, **settings):
        fuzz(model, seeds, run_dir="run", **settings)
        page.goto(url := Path("run/report.html").absolute().as_uri())
        assert ([each for each in requests if not each.startswith("data:")], errors) == ([url], [])
        return page

    yield of
    page.close()


@pytest.mark.parametrize(("shape", "width"), [((12, 20, 3), 20), ((3, 12, 20), 20), ((784,), 28)])
def test_an_image_is_shown_with_its_seed_and_their_difference(report, shape, width):
    def model(x):
        return breaks_above(0.7)(x.reshape(len(x), -1))

    page = report(model, np.full((1, *shape), 0.5), inputs={"x": {"range": (0, 1)}})
    assert page.inner_text("h1") == "1 finding"
    assert "within [0, 1]" in page.inner_text("#searched")
    assert page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)") == [width] * 3
    assert f"1 of {np.prod(shape)} elements changed" in page.inner_text(".finding")
    assert page.inner_text(".command") == "tensorfuzz.replay('run', model=...)"


def test_a_vector_is_a_table_with_the_change_marked(report):
    page = report(breaks_above(0.7))
    assert page.locator(".finding .narrow tr").count() == 1 + 6
    assert float(page.inner_text(".changed")) == pytest.approx(0.7, abs=1e-3)


def test_a_clean_run_says_what_it_searched_and_that_it_proves_nothing(report):
    page = report(sound)
    assert page.inner_text("h1") == "No findings"
    assert "not a proof" in page.inner_text("header")
    assert "jitter" in page.inner_text("#mutators")
    assert page.locator("#progress polyline").count() > 3


def test_values_at_the_end_of_the_floats_are_drawn(report):
    seeds = np.linspace(-1, 1, 40)[None] * 8e307
    page = report(lambda x: x * 2.2, seeds, inputs={"x": {"range": (-8.9e307, 8.9e307)}})
    assert page.locator(".finding polyline").count() == 2


def rude_run(run, **settings):
    def changed(inputs):
        return Verdict(inputs[RUDE] != RUDE, group=[RUDE] * len(inputs[RUDE]))

    def model(**columns):
        return {RUDE: columns[RUDE]}

    return run(model, {RUDE: [RUDE]}, objectives={RUDE: changed}, **settings)


def test_users_text_stays_text_in_the_page(report):
    page = rude_run(report)
    assert page.locator("script, img").count() == 0
    assert page.inner_text(".finding h2").startswith(f"{SHOWN}: {SHOWN}")
    assert page.locator("pre.text ins, pre.text del").count() in (1, 2)
    assert "1 edit from the seed" in page.inner_text(".finding")


def junit(model, seeds=SEEDS, **settings):
    fuzz(model, seeds, reporters={"console": OFF, "junit": {"path": "out/junit.xml"}}, **settings)
    return ElementTree.parse("out/junit.xml").find("testsuite")


def test_junit_has_a_case_for_each_finding_and_for_each_objective_that_held():
    suite = junit(breaks_above(0.7), run_dir="run")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "0"]
    assert "run/findings/nonfinite-" in suite.find("testcase/failure").text
    assert junit(sound).get("failures") == "0"


def test_users_text_stays_text_in_junit():
    assert rude_run(junit).find("testcase/failure").get("message").startswith(f"{SHOWN}: {SHOWN}")


def test_junit_does_not_pass_a_run_that_was_cut_short():
    with pytest.raises(TensorFuzzError):
        junit(sound, sampler=lambda count: None)
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("errors")) == ("1", "1")
