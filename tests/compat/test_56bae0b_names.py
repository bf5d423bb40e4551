"""Each name that the docs of the release 56bae0b show still exists. There may be more."""

import dataclasses
import importlib
import inspect
import json
import os
from importlib.metadata import entry_points
from pathlib import Path

import click
import numpy as np
import pytest
from jsonschema import Draft202012Validator

import support
import tensorfuzz
from compat.db91842 import command, main
from tensorfuzz import Plugin, hookimpl

NAMES = json.loads((Path(__file__).parent / "56bae0b/names.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def schema():
    return json.loads(command("plugins", "--schema"))


def assert_valid(config, schema):
    errors = Draft202012Validator(schema).iter_errors({"model": "model.onnx"} | config)
    assert [error.message for error in errors] == []


def keys_of(table, schema):
    if "$ref" in table:
        return keys_of(schema["$defs"][table["$ref"].removeprefix("#/$defs/")], schema)
    either = [keys_of(each, schema) for each in table.get("anyOf", ())]
    return set(table.get("properties", ())).union(*either)


@pytest.mark.parametrize("name", NAMES["modules"])
def test_a_module_exports_what_it_did(name):
    module = importlib.import_module(name)
    assert set(NAMES["modules"][name]) <= set(module.__all__) & set(dir(module))


def test_the_types_that_the_hooks_name_can_be_imported():
    named = (
        "Array Arrays Context Corpus Diagnosis Finding Leaders ModelInfo Outcome Parents Plan "
        "Processor Progress Range Rerun Result Risk Trace Verdict Weight"
    )
    assert set(named.split()) <= set(tensorfuzz.__all__) & set(dir(tensorfuzz))


def test_the_errors_are_caught_as_they_were():
    assert issubclass(tensorfuzz.ConfigError, tensorfuzz.TensorFuzzError)
    assert issubclass(tensorfuzz.TensorFuzzError, Exception)


@pytest.mark.parametrize("name", NAMES["arguments"])
def test_a_function_takes_its_first_arguments_in_the_same_order(name):
    shown, signature = NAMES["arguments"][name], inspect.signature(getattr(tensorfuzz, name))
    assert signature.bind(*shown).arguments == {each: each for each in shown}


@pytest.mark.parametrize("name", ["fuzz", "compare", "resume", "replay", "repair"])
def test_a_function_takes_the_configs_keys_as_keywords(name):
    keywords = {*NAMES["arguments"][name], *NAMES["config"]}
    inspect.signature(getattr(tensorfuzz, name)).bind(**dict.fromkeys(keywords))


@pytest.mark.parametrize("name", NAMES["attributes"])
def test_a_type_keeps_its_attributes(name):
    kind = getattr(tensorfuzz, name)
    fields = [field.name for field in dataclasses.fields(kind)]
    assert set(NAMES["attributes"][name]) <= {*fields, *dir(kind)}


@pytest.mark.parametrize("name", NAMES["commands"])
def test_a_command_takes_the_flags_that_it_did(name):
    verb = main().get_command(click.Context(main()), name)
    verb = verb.make_context(name, [], resilient_parsing=True).command
    assert set(NAMES["commands"][name]) <= {flag for each in verb.params for flag in each.opts}


def test_a_config_takes_the_keys_that_it_did(schema):
    assert set(NAMES["config"]) <= keys_of(schema, schema)
    for key, shown in (("inputs", NAMES["limits"]), ("axes", NAMES["axis"])):
        assert set(shown) <= keys_of(schema["properties"][key]["additionalProperties"], schema)
    for preset in NAMES["presets"]:
        assert_valid({"search": preset}, schema)


@pytest.mark.parametrize("key", NAMES["plugins"])
def test_a_built_in_keeps_its_name_its_suffixes_and_its_options(key, schema):
    kind, name = key.split(".")
    points = entry_points(group=NAMES["groups"][kind])
    for suffix in NAMES["suffixes"].get(key, ()):
        assert points[suffix].value == points[name].value
    shared = {"model": NAMES["fitting"], "seeds": ["use"]}.get(kind, ["use", "enabled"])
    assert name in points.names
    assert {*NAMES["plugins"][key], *shared} <= keys_of(schema["$defs"][key], schema)


@pytest.mark.parametrize("key", NAMES["values"])
def test_an_option_takes_the_values_that_it_did(key, schema):
    plugin, _, option = key.rpartition(".")
    allowed = schema["$defs"][plugin]["properties"][option]
    validator = Draft202012Validator(schema).evolve(schema=allowed)
    assert [value for value in NAMES["values"][key] if not validator.is_valid(value)] == []


def plugin_with(hooks):
    """Whichever of its hooks is called first stops the run."""
    source = "class Shown(Plugin):" + "".join(
        f"\n @hookimpl\n def {hook}({', '.join(['self', *arguments])}): raise OSError('called')"
        for hook, arguments in hooks.items()
    )
    exec(source, space := {"Plugin": Plugin, "hookimpl": hookimpl})
    return space["Shown"]()


@pytest.mark.parametrize("kind", NAMES["hooks"])
def test_a_plugin_may_have_every_hook_and_argument_that_was_shown(kind):
    # A run refuses a plugin that has a hook, or takes an argument, which its kind lacks.
    plugin = plugin_with(dict.fromkeys(NAMES["common_hooks"], ()) | NAMES["hooks"][kind])
    key = f"{kind}s" if f"{kind}s" in NAMES["config"] else kind
    # A reporter's error is only a warning, which these tests raise.
    with pytest.raises((tensorfuzz.TensorFuzzError, RuntimeWarning), match="OSError: called"):
        support.fuzz(**{"model": support.sound, key: plugin})


def test_what_a_hook_is_handed_keeps_its_attributes():
    handed = {}

    class Keeper(Plugin):
        @hookimpl
        def setup(self, context):
            handed["context"] = context

        @hookimpl
        def judge(self, outputs, rerun):
            handed["rerun"] = rerun
            return np.zeros(len(outputs["output"]), bool)

    support.fuzz(support.sound, reference=support.sound, objectives=[Keeper()], executions=50)
    for name, shown in NAMES["hook_attributes"].items():
        assert [each for each in shown if getattr(handed[name], each) is None] == []


def test_a_preset_takes_the_keys_that_it_did(monkeypatch):
    preset = {"sampler": "uniform", "mutators": {"noise": {}}, "batch_size": 10}
    preset |= {"coverage": "outputs", "index": "blind", "objectives": {"crash": {}}}
    assert {*preset, "repair"} == set(NAMES["preset_keys"])
    source = f"PRESET = {preset} | dict(repair=print)"
    folder = support.install("shown", "[tensorfuzz.presets]\nshown = shown:PRESET\n", source)
    np.save("seeds.npy", support.SEEDS)
    Path("model.py").write_text("def model(x):\n    return x\n")
    monkeypatch.setenv("PYTHONPATH", folder, prepend=os.pathsep)
    flags = ["--seeds", "seeds.npy", "--search", "shown", "--executions", 50, "--json"]
    ran = support.command("run", "model.py:model", *flags)
    assert ran.returncode == 0, ran.stderr
    assert list(json.loads(ran.stdout)["plan"]["objectives"]) == ["crash"]
