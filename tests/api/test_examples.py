"""Tests the examples of the API reference against the real binary.

A new method needs an entry in `protocol/src/openrpc/examples.json`, and a line in `story.py`.
"""

import json

import pytest
from jsonschema import Draft7Validator

from processes import PROJECT, Home
from story import FILES, Story

EXAMPLES = json.loads((PROJECT / "protocol/src/openrpc/examples.json").read_text())
# The real results of these are too long to print, so their examples leave fields out.
ABRIDGED = {"rpc.discover", "template/list"}
# Only runs in containers fill the cache, so only the schema checks the entries in these examples.
NEEDS_CONTAINERS = {"cache/list", "cache/clear"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The real result of each example, by method. A call that fails is an error here."""
    with Home(tmp_path_factory.mktemp("api"), FILES) as home:
        story = Story(home, EXAMPLES)
        story.play()
    return story.results


@pytest.fixture(scope="module")
def document(results):
    return results["rpc.discover"]


def params_schema(method):
    params = method["params"]
    return {
        "type": "object",
        "properties": {param["name"]: param["schema"] for param in params},
        "required": [param["name"] for param in params if param["required"]],
        "additionalProperties": False,
    }


def schema_errors(document, schema, value, path):
    validator = Draft7Validator({"allOf": [schema], "components": document["components"]})
    for error in validator.iter_errors(value):
        yield f"{path}{error.json_path.removeprefix('$')}: {error.message}"


def json_type(value):
    return float if type(value) is int else type(value)


def shape_differences(example, real, path, is_abridged):
    """Yields each place where the example has other fields or types than the real value.

    A list may be shorter than the real one. Each of its items must have the shape of a real item.
    """
    if json_type(example) is not json_type(real):
        yield f"{path}: the example has {json.dumps(example)}, and the target {json.dumps(real)}"
    elif isinstance(example, dict):
        for name, field in example.items():
            if name in real:
                yield from shape_differences(field, real[name], f"{path}.{name}", is_abridged)
            else:
                yield f"{path}.{name}: the target does not return this field"
        if not is_abridged:
            for name in sorted(real.keys() - example.keys()):
                yield f"{path}.{name}: the example lacks this field, as in {json.dumps(real[name])}"
    elif isinstance(example, list):
        for index, item in enumerate(example):
            place = f"{path}[{index}]"
            candidates = [[*shape_differences(item, other, place, is_abridged)] for other in real]
            yield from min(candidates, key=len, default=[f"{place}: the target's list is empty"])


def test_every_method_has_an_example_that_succeeds(document, results):
    methods = {method["name"] for method in document["methods"]}
    assert EXAMPLES.keys() == methods, "examples.json must have exactly the API's methods"
    assert results.keys() == methods, "story.py must call every example"


def test_the_examples_are_valid_against_the_schemas(document):
    errors = []
    for method in document["methods"]:
        name = method["name"]
        schemas = {"params": params_schema(method), "result": method["result"]["schema"]}
        for part, value in EXAMPLES.get(name, {}).items():
            errors += schema_errors(document, schemas[part], value, f"{name} {part}")
    assert not errors, "\n".join(errors)


def test_the_examples_results_have_the_shape_of_the_real_ones(results):
    differences = []
    for name, real in results.items():
        example = EXAMPLES[name]["result"]
        if name in NEEDS_CONTAINERS:
            example = example | {"entries": []}
        differences += shape_differences(example, real, f"{name} result", name in ABRIDGED)
    assert not differences, "\n".join(differences)
