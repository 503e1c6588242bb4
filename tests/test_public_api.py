"""The public names, their docstrings, and the direction of imports."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import sklearn_cl

PACKAGE = Path(sklearn_cl.__file__).parent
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
    assert list(documented) == list(parameters)
    for each, parameter in parameters.items():
        assert stated_default(name, documented[each]) == parameter.default, each


def stated_default(name, description):
    _, has_default, text = description.partition("default=")
    if not has_default:
        return inspect.Parameter.empty
    if by_kind := re.fullmatch("(.*) for classifiers and (.*) for regressors", text):
        text = by_kind[1 if name.endswith("Classifier") else 2]
    return IN_WORDS[text] if text in IN_WORDS else ast.literal_eval(text)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example(name):
    examples = NumpyDocString(inspect.getdoc(PUBLIC[name]))["Examples"]
    assert any(line.startswith(">>>") for line in examples)


def test_the_reference_lists_the_public_names():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    assert sorted(re.findall(r"^   (\w+)$", page, re.MULTILINE)) == sorted(PUBLIC)


def imports_of(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.parse(path.read_text("utf-8")).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)


def test_imports_run_one_way_and_only_the_nets_import_torch():
    needs, users_of_torch = {}, set()
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, second, *_ in (f"{name}.".split(".") for name in imports_of(path)):
            if top in {"torch", "skorch"}:
                users_of_torch.add(part)
            elif top == "sklearn_cl" and second != part:
                needs.setdefault(part, set()).add(second)
    order = list(TopologicalSorter(needs).static_order())  # a cycle raises
    assert order.index("curvature") < order.index("linear")
    assert users_of_torch == {"neural"}
    assert "neural" not in needs["linear"] | needs["_base"] | needs["theory"]
