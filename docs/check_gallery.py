"""What the examples printed and drew while Sphinx ran them. ``make docs`` runs this."""

from pathlib import Path

import pytest

DOCS = Path(__file__).parent
OFFLINE = sorted(
    path.stem for path in DOCS.parent.glob("examples/*.py") if not path.name.startswith("needs_")
)
EXPECTED = {
    "demo": (True, "8 and 9"),
    "task_loop": (False, "knows [0 1 2 3 4 5 6 7 8 9]"),
    "search": (True, "'estimator__model__lam': 1,"),
    "score_against_memory": (True, "lowrank"),
    "estimated_forgetting": (True, "kfac"),
    "search_cnn": (False, "best: {'lam': 1, 'sketch_size': 32}"),
    "data_frame": (False, "mean score before learning"),
}


@pytest.mark.parametrize("name", OFFLINE)
def test_example(name):
    has_picture, text = EXPECTED[name]
    page = (DOCS / "gallery" / f"{name}.rst").read_text("utf-8")
    outputs = [part.split("\n.. ")[0] for part in page.split("sphx-glr-script-out\n")[1:]]
    assert text in "".join(outputs)
    assert ("image-sg::" in page) == has_picture
