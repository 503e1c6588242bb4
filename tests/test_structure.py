"""The rules of docs/architecture.md, checked on the source."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklearn_cl
from sklearn_cl.linear import _memory as linear_memory
from sklearn_cl.neural import memory as net_memory

PACKAGE = Path(sklearn_cl.__file__).parent
TREES = {
    path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")
}
# A part may import only from the rows above its own.
LAYERS = [
    {"_typing", "_sklearn_compat", "_version"},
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


def part_of(path):
    return path.parts[0].removesuffix(".py")


def imports_of(path):
    """Yield the full name of all that a file imports, inside functions too."""
    package = ".".join(["sklearn_cl", *path.parts[:-1]])
    for node in ast.walk(TREES[path]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "import_module":
            name = getattr(node.args[0], "value", "")
            yield resolve_name(name, package) if name.startswith(".") else name


def test_imports_run_one_way():
    level = {part: number for number, parts in enumerate(LAYERS) for part in parts}
    upward = [
        f"{path} imports {name}"
        for path in TREES
        for name in imports_of(path)
        if name.startswith("sklearn_cl.")
        and (other := name.split(".")[1]) != part_of(path)
        and level.get(other, len(LAYERS)) >= level[part_of(path)]
    ]
    assert upward == []


@pytest.mark.parametrize("family", ["linear", "neural", "stand_ins"])
def test_imports_run_one_way_within_a_family(family):
    needs = {}
    for path in (path for path in TREES if part_of(path) == family):
        own = path.parts[1].removesuffix(".py")
        inner = (n.split(".")[2] for n in imports_of(path) if n.startswith(f"sklearn_cl.{family}."))
        needs.setdefault(own, set()).update(set(inner) - {own})
    assert any(needs.values())
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        pytest.fail(str(error))


def test_no_estimator_has_over_five_of_our_classes_as_ancestors():
    classes = (getattr(sklearn_cl, name) for name in sklearn_cl.__all__)
    counts = {
        cls.__name__: sum(each.__module__.startswith("sklearn_cl") for each in cls.__mro__[1:])
        for cls in classes
        if isinstance(cls, type)
    }
    assert max(counts.values()) == 5, counts


def test_only_the_nets_import_torch():
    users = {
        part_of(path)
        for path in TREES
        if any(name.split(".")[0] in {"torch", "skorch"} for name in imports_of(path))
    }
    assert users == {"neural", "_storage"}  # the latter only on meeting a stored optimizer


def test_no_package_touches_anothers_private_attributes():
    defined, used = {}, []
    for path, tree in TREES.items():
        own = defined.setdefault(part_of(path), set())
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                own.update(each.name for each in node.body if isinstance(each, ast.FunctionDef))
            elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                is_own = ast.unparse(node.value) in {"self", "cls", "super()", "now"}
                if isinstance(node.ctx, ast.Store):
                    own.add(node.attr)
                elif not is_own and not node.attr.endswith("__"):
                    used.append((path, node.attr))
    # Named tuples, a parent's constraints, and what an estimator inherits from the base.
    allowed = {"_replace", "_fields", "_asdict", "_parameter_constraints"}
    inherited = {
        "_storage": {"_for_file", "_for_serving"},
        "_core": {"_state"},
        "linear": {"_state", "_with_state", "_as_of_now", "_check_parameters"},
        "features": {"_state", "_with_state"},
        "stand_ins": {"_as_of_now", "_with_state"},
        "_compose": {"_state", "_for_serving", "_begin", "_as_of_now", "_with_state"},
    }
    foreign = {
        (str(path), name)
        for path, name in used
        if name not in allowed | defined[part_of(path)] | inherited.get(part_of(path), set())
        and path.name != "_sklearn_compat.py"
    }
    assert foreign == {
        (str(Path("_core", "rows.py")), n) for n in ("_meta", "_meta_nonempty")
    }  # Dask's


def test_only_a_table_knows_a_penalty_by_name():
    names = {*linear_memory.PENALTIES, *net_memory.PENALTIES} - {"auto", "none", "sketch"}
    is_code = {"_core", "_compose", "curvature", "linear", "neural"}.__contains__
    knowing = {
        path.as_posix()
        for path, tree in TREES.items()
        if is_code(part_of(path))
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare | ast.MatchValue | ast.Dict | ast.Set)
        for leaf in ast.walk(node)
        if isinstance(leaf, ast.Constant) and leaf.value in names
    }
    assert knowing == {"linear/_memory.py", "neural/memory/_collection.py"}


def test_nothing_reads_the_call_stack():
    readers = {"currentframe", "_getframe", "walk_stack", "extract_stack", "f_back", "f_locals"}
    found = {getattr(node, "attr", None) for tree in TREES.values() for node in ast.walk(tree)}
    assert not found & readers


def test_no_test_imports_another():
    for path in Path(__file__).parent.rglob("*.py"):
        lines = path.read_text("utf-8").splitlines()
        assert not [line for line in lines if line.startswith(("from test_", "import test_"))]
