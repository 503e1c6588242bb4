"""The commands that reproduce the papers, and the theorems that need their runs."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from benchmarks.papers import descent_theorems, gradient_descent, sketched_jacobians, study
from benchmarks.papers.sketch_theorems import linear_run
from benchmarks.tuning import tune


@pytest.fixture(autouse=True)
def no_layout(monkeypatch):
    """Spacing the panels draws each figure twice more, and no test looks at the spaces."""
    monkeypatch.setattr(Figure, "get_layout_engine", lambda self: None)


# These claims hold at any size, so even toy runs must give their verdicts.
SKETCH_VERDICTS = {
    "Theorem 1 (ii): distance over bound": "reproduced",
    "Equation 6: distance over bound": "reproduced",
    "Theorem 3: best risk of EWC": "reproduced",
    "Theorem 4: best risk of EWC": "reproduced",
    "Theorem 4: best risk of L2": "**not reproduced**",
}
DESCENT_VERDICTS = {
    "Theorem 1: forgetting against T": "reproduced",
    "Theorem 1: forgetting against m": "reproduced",
    "Theorem 1: forgetting over the bound's term": "reproduced",
    "Theorem 3: the mean gap over its bound": "reproduced",
    "Theorem 4: the mean gap over its bound": "reproduced",
    "Proposition 1": "reproduced",
}


@pytest.mark.parametrize(
    ("paper", "n_figures", "verdicts"),
    [(sketched_jacobians, 6, SKETCH_VERDICTS), (gradient_descent, 9, DESCENT_VERDICTS)],
)
def test_quick_mode_writes_every_figure_and_claim(paper, n_figures, verdicts, tmp_path):
    paper.main(["--quick", "--out", str(tmp_path)])
    assert len(list(tmp_path.glob("*.png"))) == n_figures
    rows = (tmp_path / "claims.md").read_text("utf-8").splitlines()[2:]
    assert len(rows) > 2 * n_figures
    assert not any("nan" in row for row in rows)
    for claim, verdict in verdicts.items():
        (row,) = (row for row in rows if row.startswith(f"| {claim}"))
        assert row.endswith(f"| {verdict} |")


def test_an_interrupted_study_repeats_no_finished_run(tmp_path, monkeypatch):
    command = ["--quick", "--only", "train_error", "--out", str(tmp_path)]
    real, seeds = descent_theorems.xor_stream, []

    def interrupted(*args):
        seeds.append(args[-1])
        if len(seeds) == 2:
            raise KeyboardInterrupt
        return real(*args)

    monkeypatch.setattr(descent_theorems, "xor_stream", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gradient_descent.main(command)
    gradient_descent.main(command)
    assert seeds == [0, 1, 1]


def test_verdicts_can_go_every_way():
    assert study.verdict_on_order([1, 2, 3], [2, 3, 4.1]) == "reproduced"
    assert "not" in study.verdict_on_order([2, 3, 4.1], [1, 2, 3])
    assert "noise" in study.verdict_on_order([1, 2, 3], [3, 2, 1.5])
    assert "not" in study.slope_claim("", -0.5, [1, 4], [[1, 0.25]] * 2).verdict


@pytest.mark.parametrize("best", [4.0**-3, 1, 4.0**5])
def test_tuning_leaves_its_start_in_either_direction(best):
    assert tune(lambda lam: -abs(np.log(lam / best)), start=1.0, max_moves=8) == best


def test_the_sketchs_error_grows_with_tasks_that_bring_new_directions():
    distances = np.mean([linear_run(5, 10, 100, 5, seed)[0] for seed in range(10)], axis=0)
    assert distances[0] < 1e-10
    assert 1.5 * distances[1] < distances[-1]


def test_every_task_stays_learned_at_the_sizes_of_theorem_2():
    error, loss = descent_theorems.worst_task(10, 3, seed=0)
    assert error == 0
    assert loss < 0.05


def test_the_delayed_gap_falls_as_one_over_n_below_both_bounds():
    small, large = (
        np.mean([descent_theorems.gap_run(n, 20, seed) for seed in range(10)], axis=0)
        for n in (50, 400)
    )
    assert_allclose(small[0] / large[0], 8, rtol=0.35)
    for gap, self_bounded, plain in (small[[0, 2, 1]], large[[0, 2, 1]]):
        assert 0 < gap < self_bounded < plain
