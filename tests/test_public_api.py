"""The public names and their docstrings."""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

MODULES = ["", ".datasets", ".metrics", ".model_selection", ".plotting", ".theory"]
PUBLIC = {
    name: getattr(module, name)
    for module in (import_module(f"sklearn_cl{suffix}") for suffix in MODULES)
    for name in module.__all__
}
METHODS = {
    f"{name}.{method_name}": method
    for name, cls in PUBLIC.items()
    if inspect.isclass(cls)
    for method_name, method in inspect.getmembers(cls, inspect.isroutine)
    if not method_name.startswith("_") and method.__module__.startswith("sklearn_cl")
}
# Defaults that the docstrings give in words.
IN_WORDS = {"8 GiB": 8 * 2**30}


@pytest.mark.parametrize("name", PUBLIC | METHODS)
def test_a_docstring_agrees_with_its_signature(name):
    target = (PUBLIC | METHODS)[name]
    docstring = NumpyDocString(inspect.getdoc(target))
    documented = {
        each.strip("* "): entry.type
        for entry in docstring["Parameters"]
        for each in entry.name.split(",")
    }
    parameters = {n: p for n, p in inspect.signature(target).parameters.items() if n != "self"}
    assert docstring["Summary"]
    # Shared entries are filled in on import. None may be left out, or come without its text.
    assert not re.search(r"%\(\w+\)s", inspect.getdoc(target))
    assert [entry.name for entry in docstring["Parameters"] if not entry.desc] == []
    assert list(documented) == list(parameters)
    for each, parameter in parameters.items():
        assert stated_default(documented[each]) == parameter.default, each


def stated_default(description):
    _, has_default, text = description.partition("default=")
    if not has_default:
        return inspect.Parameter.empty
    return IN_WORDS[text] if text in IN_WORDS else ast.literal_eval(text)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example(name):
    examples = NumpyDocString(inspect.getdoc(PUBLIC[name]))["Examples"]
    assert any(line.startswith(">>>") for line in examples)


def test_the_reference_lists_the_public_names():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    assert sorted(re.findall(r"^   (\w+)$", page, re.MULTILINE)) == sorted(PUBLIC)
