"""The code in the docs runs as it stands. ``make docs`` runs the examples."""

import doctest
import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import generated_business
import generated_photos
import matplotlib
import pytest
from matplotlib import pyplot

import sklearn_cl

ROOT = Path(__file__).parents[1]
DATA = os.environ.get("SKLEARN_CL_DATA")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    yield
    pyplot.close("all")


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/guides/*"))]


@pytest.mark.parametrize(
    "path", [p for p in PAGES if ">>>" in p.read_text("utf-8")], ids=lambda path: path.name
)
def test_code_in_the_docs(path, monkeypatch):
    text = path.read_text("utf-8").replace("```", "")
    if "business/" in text and ".csv.gz" in text and not DATA:
        generated_business.write(Path("business"))
    elif ".csv.gz" in text:
        data = Path(DATA or pytest.skip("Set SKLEARN_CL_DATA to the benchmarks' data."))
        for name in "business", "tables", "text":
            Path(name).symlink_to(data / name)
    elif "photos/train" in text:
        generated_photos.write(Path("photos"))
        if not find_spec("torchvision"):
            monkeypatch.setitem(sys.modules, "torchvision", ModuleType("torchvision"))
            monkeypatch.setitem(sys.modules, "torchvision.datasets", generated_photos)
    test = doctest.DocTestParser().get_doctest(text, {}, path.name, str(path), 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0


def test_the_changelog_starts_with_this_version():
    versions = re.findall(r"^## (\d.*)$", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)
    assert versions[0] == sklearn_cl.__version__
