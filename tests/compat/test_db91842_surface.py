"""Today's public surface holds all of the release db91842's. It may hold more."""

import dataclasses
import importlib
import inspect
import json
import math
from importlib.metadata import entry_points

import click
import pytest
from jsonschema import Draft202012Validator

import tensorfuzz
from compat.db91842 import SURFACE, command, main
from compat.db91842.program import program, released_plugins


@pytest.fixture(scope="module")
def schema():
    return json.loads(command("plugins", "--schema"))


@pytest.fixture(scope="module")
def listed():
    """The words that follow each plugin's kind and name in the list."""
    rows = [line.split() for line in command("plugins").splitlines()]
    return {f"{row[0]}.{row[1]}": row[2:] for row in rows if len(row) > 1}


def assert_takes(function, released):
    parameters = inspect.signature(function).parameters
    by_position = [name for name, facts in released.items() if facts.get("positional")]
    either_way = [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert either_way[: len(by_position)] == by_position
    for name, facts in released.items():
        assert name in parameters
        assert parameters[name].kind is not inspect.Parameter.POSITIONAL_ONLY, name
        if "default" in facts:
            default = parameters[name].default
            assert (list(default) if type(default) is tuple else default) == facts["default"], name
    for name, each in parameters.items():
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            assert released.get(name, {}).get("required"), f"{name} has become required"


def values_of(released):
    """Values that a released schema allows: each choice, each type and both ends of a range."""
    if "anyOf" in released:
        return [value for each in released["anyOf"] for value in values_of(each)]
    if "enum" in released or "const" in released:
        return released.get("enum") or [released["const"]]
    match released.get("type"):
        case list(kinds):
            return [value for kind in kinds for value in values_of(released | {"type": kind})]
        case "boolean":
            return [False, True]
        case "integer" | "number" as kind:
            step = 1 if kind == "integer" else 1e-9
            low = released.get("minimum", released.get("exclusiveMinimum", -1000) + step)
            high = released.get("maximum", released.get("exclusiveMaximum", 1000) - step)
            return [low, high]
        case "string":
            return ["64 MiB"[: released.get("maxLength")]]
        case "array" if "prefixItems" in released:
            return [[values_of(each)[-1] for each in released["prefixItems"]]]
        case "array":
            count = released.get("minItems", 1)
            return [[value] * count for value in values_of(released.get("items", {}))]
        case "object":
            return [{"key": value} for value in values_of(released["additionalProperties"])]
    return [1]


def resolved(part, schema):
    while "$ref" in part:
        part = schema["$defs"][part["$ref"].removeprefix("#/$defs/")]
    return part


def assert_allows(table, released, required, schema):
    table, validator = resolved(table, schema), Draft202012Validator(schema)
    assert set(released) <= set(table["properties"])
    assert set(table.get("required", ())) <= set(required)
    for key, was in released.items():
        for value in [] if was is None else values_of(was):
            assert Draft202012Validator(was).is_valid(value), (key, value)
            assert validator.evolve(schema=table["properties"][key]).is_valid(value), (key, value)


@pytest.mark.parametrize("name", SURFACE["exports"])
def test_a_module_exports_what_it_did(name):
    module = importlib.import_module(name)
    assert set(SURFACE["exports"][name]) <= set(module.__all__) & set(dir(module))


def test_the_errors_are_caught_as_they_were():
    assert issubclass(tensorfuzz.ConfigError, tensorfuzz.TensorFuzzError)
    assert issubclass(tensorfuzz.TensorFuzzError, Exception)


@pytest.mark.parametrize("name", SURFACE["functions"])
def test_a_function_keeps_its_keywords_their_order_and_their_defaults(name):
    module, _, function = name.rpartition(".")
    assert_takes(getattr(importlib.import_module(module), function), SURFACE["functions"][name])


@pytest.mark.parametrize("name", SURFACE["types"])
def test_a_type_keeps_its_fields_and_requires_no_new_one(name):
    kind, released = getattr(tensorfuzz, name), SURFACE["types"][name]
    assert_takes(kind, released)
    if name == "Range":  # Callers unpack it, so it cannot grow.
        assert kind._fields == tuple(released)
    else:
        assert set(released) <= {field.name for field in dataclasses.fields(kind)}


@pytest.mark.parametrize("name", SURFACE["commands"])
def test_a_command_takes_the_flags_and_arguments_that_it_did(name):
    released, verb = SURFACE["commands"][name], main()
    context = click.Context(verb, **verb.context_settings)
    if name:
        verb = verb.get_command(context, name)
        assert verb is not None
        context = click.Context(verb, context, **verb.context_settings)
    options = [each for each in verb.get_params(context) if isinstance(each, click.Option)]
    flags = {flag: each for each in options for flag in (*each.opts, *each.secondary_opts)}
    assert set(released["flags"]) <= set(flags)
    assert not [each.name for each in options if each.required]
    for flag, facts in released["flags"].items():
        assert (0 if flags[flag].is_flag else flags[flag].nargs) == facts["values"], flag
        assert flags[flag].multiple or not facts["repeats"], flag
    arguments = [each for each in verb.params if isinstance(each, click.Argument)]
    least = sum(abs(each.nargs) for each in arguments if each.required)
    most = sum(math.inf if each.nargs < 0 else each.nargs for each in arguments)
    assert least <= released["least_arguments"] <= released["most_arguments"] <= most


def test_a_config_takes_the_keys_and_values_that_it_did(schema):
    assert_allows(schema, SURFACE["config"], ["model"], schema)


def test_an_input_takes_the_limits_that_it_did(schema):
    limits = schema["properties"]["inputs"]["additionalProperties"]
    assert_allows(limits, SURFACE["limits"], [], schema)


@pytest.mark.parametrize("key", SURFACE["plugins"])
def test_a_built_in_keeps_its_name_its_suffixes_and_its_options(key, listed, schema):
    released, (kind, name) = SURFACE["plugins"][key], key.split(".")
    assert {name, *released["suffixes"]} <= entry_points(group=SURFACE["groups"][kind]).names
    assert set(released["suffixes"]) <= set(listed[key])
    assert_allows(schema["$defs"][key], released["options"], released["required"], schema)


@pytest.mark.parametrize("kind", SURFACE["hooks"])
def test_a_plugin_may_have_every_hook_and_argument_of_its_kind(kind):
    plugin = getattr(released_plugins, kind.title())()
    for hook, arguments in SURFACE["hooks"][kind].items():
        assert set(inspect.signature(getattr(plugin, hook)).parameters) == set(arguments)
    # A run refuses a plugin that has a hook, or takes an argument, which its kind lacks.
    settings = program.settings() | {"executions": 60}
    result = tensorfuzz.fuzz(released_plugins.Model(), released_plugins.Seeds(), **settings)
    assert f"{kind.title()} is set up." in result.notes
