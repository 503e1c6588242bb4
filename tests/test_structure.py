"""The rules of docs/architecture.md, checked on the source.

A rule takes the files of a package, as a dict from each path inside it to all its syntax nodes,
and yields what breaks the rule. Each is also shown a few lines that do.
"""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklearn_cl

PACKAGE = Path(sklearn_cl.__file__).parent
# A part may import only from the rows above its own. The files beside __init__.py come first.
LAYERS = [
    {"_storage"},
    {"_core"},
    {"curvature", "datasets", "reading"},
    {"features", "theory"},
    {"linear", "neural", "stand_ins"},
    {"_compose"},
    {"metrics"},
    {"model_selection"},
    {"plotting"},
    {"__init__"},
]
LEVELS = {part: level for level, parts in enumerate(LAYERS, 1) for part in parts}


def parsed(texts):
    return {Path(path): list(ast.walk(ast.parse(text))) for path, text in texts.items()}


def files_in(folder):
    return parsed({p.relative_to(folder): p.read_text("utf-8") for p in folder.rglob("*.py")})


def part_of(path):
    return path.parts[0].removesuffix(".py")


def imports_of(path, nodes):
    """Yield the full name of all that these nodes of a file import."""
    package = ".".join(["sklearn_cl", *path.parts[:-1]])
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and name_in(node.func) == "import_module":
            yield resolve_name(getattr(node.args[0], "value", ""), package)


def name_in(node):
    """Return the name of a variable or an attribute, and None for any other node."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def own_imports(files):
    """Yield each file with each file that it imports from, inside functions too."""
    for path, nodes in files.items():
        for name in imports_of(path, nodes):
            top, *steps = name.split(".")
            if top != "sklearn_cl":
                continue
            # The longest start of the name that is a file or a folder. The rest lies within that.
            starts = [Path(*steps[:count]) for count in range(len(steps), -1, -1)]
            sources = (p for start in starts for p in (Path(f"{start}.py"), start / "__init__.py"))
            yield path, next(source for source in sources if source in files)


def upward_imports(files):
    def level(path):
        is_beside_init = len(path.parts) == 1 and path.stem not in LEVELS
        return 0 if is_beside_init else LEVELS[part_of(path)]

    for path, source in own_imports(files):
        if part_of(source) != part_of(path) and level(source) >= max(level(path), 1):
            yield f"{path} imports {source}"


def import_cycles(files):
    """Within each folder, at any depth, the files and subfolders can be put in an order."""
    needs = defaultdict(set)
    for path, source in own_imports(files):
        for depth, (ours, theirs) in enumerate(zip(path.parts, source.parts, strict=False), 1):
            if ours != theirs:
                needs[Path(*path.parts[:depth])].add(Path(*source.parts[:depth]))
                break
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        yield " <- ".join(map(str, error.args[1]))


def torch_outside_the_nets(files):
    """``_storage`` may import it inside a function, on meeting a stored optimizer."""
    for path, nodes in files.items():
        if part_of(path) == "_storage":
            functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
            nodes = set(nodes) - {node for each in functions for node in ast.walk(each)}
        if part_of(path) != "neural":
            for name in imports_of(path, nodes):
                if name.split(".")[0] in {"torch", "skorch"}:
                    yield f"{path} imports {name}"


def attributes_of(cls):
    """Return the names that a class defines in its body, or sets on an object."""
    names = {each.name for each in cls.body if isinstance(each, ast.FunctionDef)}
    fields = (each for each in cls.body if isinstance(each, ast.Assign | ast.AnnAssign))
    nodes = [node for node in ast.walk(cls) if isinstance(node, ast.Attribute)]
    nodes += [node for field in fields for node in ast.walk(field) if isinstance(node, ast.Name)]
    return names | {name_in(node) for node in nodes if isinstance(node.ctx, ast.Store)}


def foreign_private_attributes(files):
    """A part may use those of its own classes, and of the classes that they inherit from."""
    classes = [
        (part_of(path), node)
        for path, nodes in files.items()
        for node in nodes
        if isinstance(node, ast.ClassDef)
    ]

    def with_inherited(cls):
        bases = {name_in(getattr(b, "value", b)) for b in cls.bases} | set(map(name_in, cls.bases))
        parents = (other for _, other in classes if other.name in bases and other is not cls)
        return attributes_of(cls).union(*map(with_inherited, parents))

    known = defaultdict(set)
    for part, cls in classes:
        known[part] |= with_inherited(cls)
        if "BaseEstimator" in map(name_in, cls.bases):  # save asks an estimator what to store
            known["_storage"] |= attributes_of(cls)
    # Those of named tuples, of scikit-learn's estimators, and of Dask's collections.
    documented = {"_replace", "_fields", "_asdict", "_parameter_constraints"}
    documented |= {"_meta", "_meta_nonempty"}
    for path, nodes in files.items():
        allowed = known[part_of(path)] | documented
        for node in nodes:
            if not isinstance(node, ast.Attribute) or path.stem == "_sklearn_compat":
                continue
            is_private = node.attr.startswith("_") and not node.attr.endswith("__")
            is_foreign = is_private and node.attr not in allowed
            if is_foreign and ast.unparse(node.value) not in {"self", "cls", "super()"}:
                yield f"{path} uses {ast.unparse(node)}"


def penalties_known_by_name(files):
    """Only a file that holds a table of ``PENALTIES`` may, so that adding one touches no other."""
    learners = sklearn_cl.ContinualRidge, sklearn_cl.ContinualMLPClassifier
    constraints = (each for cls in learners for each in cls._parameter_constraints["penalty"])
    names = {name for each in constraints for name in getattr(each, "options", ())}
    names -= {"auto", "none", "sketch"}  # which are values or names of other parameters too
    for path, nodes in files.items():
        assigned = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        is_learner = part_of(path) in {"_core", "_compose", "curvature", "linear", "neural"}
        if not is_learner or "PENALTIES" in assigned:
            continue
        for node in nodes:
            if isinstance(node, ast.Compare | ast.MatchValue | ast.Dict | ast.Set):
                values = {leaf.value for leaf in ast.walk(node) if isinstance(leaf, ast.Constant)}
                yield from (f"{path} knows {name!r}" for name in values & names)


def readers_of_the_call_stack(files):
    readers = {"currentframe", "_getframe", "walk_stack", "extract_stack", "f_back", "f_locals"}
    for path, nodes in files.items():
        used = {name_in(node) for node in nodes}
        imported = set(imports_of(path, nodes))
        if used & readers or "inspect.stack" in imported or {"inspect", "stack"} <= used:
            yield str(path)


def imports_of_tests(files):
    for path, nodes in files.items():
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                if any(".test_" in f".{module}" for module in modules):
                    yield f"{path}: {ast.unparse(node)}"


# For each rule, packages that break it.
BREACHES = {
    upward_imports: [
        {"linear/a.py": "from ..neural.b import c", "neural/b.py": ""},
        {"_core/a.py": "def f():\n import_module('..linear', __name__)", "linear/__init__.py": ""},
        {"metrics/a.py": "import sklearn_cl", "__init__.py": ""},
        {"_typing.py": "from ._core.a import b", "_core/a.py": ""},
    ],
    import_cycles: [
        {"_core/a.py": "from . import b", "_core/b.py": "def f():\n from .a import c"},
        {"stand_ins/x/a.py": "from .b import c", "stand_ins/x/b.py": "from .a import c"},
        {"stand_ins/x/a.py": "from . import c", "stand_ins/x/__init__.py": "from .a import d"},
        {
            "stand_ins/x/a.py": "from ..y.b import c",
            "stand_ins/y/b.py": "",
            "stand_ins/y/d.py": "from ..x.a import c",
        },
    ],
    torch_outside_the_nets: [
        {"linear/a.py": "def f():\n from torch import nn"},
        {"_storage/a.py": "import skorch"},
    ],
    foreign_private_attributes: [
        {"linear/a.py": "class A:\n def _f(self): ...", "metrics/b.py": "model._f()"},
        {"linear/a.py": "class A:\n _n = 0", "metrics/b.py": "model._n = 1"},
        {"linear/a.py": "pipeline._iter()"},
    ],
    penalties_known_by_name: [
        {"linear/a.py": "penalty == 'lowrank'"},
        {"neural/a.py": "penalty in ('kfac', None)"},
    ],
    readers_of_the_call_stack: [
        {"a.py": "sys._getframe()"},
        {"a.py": "from inspect import currentframe\ncurrentframe()"},
        {"a.py": "inspect.stack()"},
    ],
    imports_of_tests: [{"a.py": "from base.test_state import b"}, {"a.py": "import test_dask"}],
}


@pytest.fixture(scope="module")
def source():
    return files_in(PACKAGE)


@pytest.mark.parametrize("rule", [rule for rule in BREACHES if rule is not imports_of_tests])
def test_the_source_has_no(rule, source):
    assert list(rule(source)) == []


def test_no_test_imports_another():
    assert list(imports_of_tests(files_in(Path(__file__).parent))) == []


@pytest.mark.parametrize("rule", BREACHES)
def test_a_rule_finds_what_it_names(rule):
    for texts in BREACHES[rule]:
        assert list(rule(parsed(texts))), texts


def test_no_estimator_has_over_five_of_our_classes_as_ancestors():
    for name in sklearn_cl.__all__:
        ancestors = getattr(getattr(sklearn_cl, name), "__mro__", ())[1:]
        assert sum(each.__module__.startswith("sklearn_cl.") for each in ancestors) <= 5, name
