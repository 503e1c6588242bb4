"""The examples and the code in the docs run as they stand."""

import doctest
import os
import runpy
from pathlib import Path

import generated_business
import matplotlib
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
DATA = os.environ.get("SKLEARN_CL_DATA")
EXPECTED = {
    "demo": ("forgetting.png", "8 and 9"),
    "task_loop": (None, "knows [0 1 2 3 4 5 6 7 8 9]"),
    "search": ("search.png", "'estimator__model__lam': 1,"),
    "score_against_memory": ("score_against_memory.png", "lowrank"),
    "estimated_forgetting": ("estimated_forgetting.png", "kfac"),
    "search_cnn": (None, "best: {'lam': 1, 'sketch_size': 32}"),
    "data_frame": (None, "mean score before learning"),
}


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    yield
    pyplot.close("all")


OFFLINE = [p for p in ROOT.glob("examples/*.py") if not p.name.startswith("needs_")]


@pytest.mark.parametrize("path", sorted(OFFLINE), ids=lambda path: path.stem)
def test_example(path, capsys):
    picture, text = EXPECTED[path.stem]
    runpy.run_path(str(path))
    assert text in capsys.readouterr().out
    assert [file.name for file in Path().glob("*.png")] == ([picture] if picture else [])


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/guides/*"))]


@pytest.mark.parametrize(
    "path", [p for p in PAGES if ">>>" in p.read_text("utf-8")], ids=lambda path: path.name
)
def test_code_in_the_docs(path):
    text = path.read_text("utf-8").replace("```", "")
    if "business/" in text and ".csv.gz" in text and not DATA:
        generated_business.write(Path("business"))
    elif ".csv.gz" in text:
        data = Path(DATA or pytest.skip("Set SKLEARN_CL_DATA to the benchmarks' data."))
        for name in "business", "tables", "text":
            Path(name).symlink_to(data / name)
    test = doctest.DocTestParser().get_doctest(text, {}, path.name, str(path), 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0
