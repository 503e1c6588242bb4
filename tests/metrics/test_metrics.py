import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_cl.metrics import (
    average_incremental_score,
    average_score,
    backward_transfer,
    delayed_generalization_gap,
    forgetting,
    forward_transfer,
    intransigence,
    test_time_forgetting,
    train_time_forgetting,
)

R = np.array([[0.6, 0.9, 0.1], [0.8, 0.7, 0.2], [0.9, 0.5, 0.9]])


@pytest.mark.parametrize(
    ("reference", "by_task", "mean"),
    [("learned", [-0.3, 0.2], -0.05), ("best_before", [-0.1, 0.2], 0.05), ("best", [0, 0.2], 0.1)],
)
def test_the_three_definitions_of_forgetting(reference, by_task, mean):
    assert_allclose(forgetting(R, reference=reference), mean)
    assert_allclose(forgetting(R, reference=reference, average=False), by_task)
    assert_allclose(forgetting(1 - R, reference=reference, greater_is_better=False), mean)


def test_worked_values():
    assert_allclose(forgetting(R), -0.05)
    assert_allclose(average_score(R), 2.3 / 3)
    assert_allclose(average_incremental_score(R), (0.6 + 0.75 + 2.3 / 3) / 3)
    assert_allclose(backward_transfer(R), 0.05)
    assert_allclose(forward_transfer(R, 0.1), 0.45)
    assert_allclose(forward_transfer(R, [0, 0.4, 0.3], average=False), [0.5, -0.1])
    assert_allclose(forward_transfer(1 - R, 0.9, greater_is_better=False), 0.45)
    assert_allclose(intransigence(R, [0.9, 0.8, 0.8]), 0.1)
    assert_allclose(intransigence(R, np.eye(3), average=False), [0.4, 0.3, 0.1])


def test_test_time_forgetting_decomposes_as_in_the_paper(rng):
    train, test = rng.random((2, 4, 4))
    gap_when_learned = np.diag(test - train)[:-1]
    assert_allclose(train_time_forgetting(train, average=False), (train[-1] - np.diag(train))[:-1])
    assert_allclose(
        test_time_forgetting(test),
        train_time_forgetting(train)
        + delayed_generalization_gap(train, test)
        - gap_when_learned.mean(),
    )


def test_only_the_entries_that_are_read_must_be_known():
    lower = np.where(np.tri(3), R, np.nan)
    assert forgetting(lower, reference="best") == forgetting(R, reference="best")
    with pytest.raises(ValueError, match=r"R\[0, 1\]"):
        forward_transfer(lower)


def test_rows_may_hold_only_the_tasks_so_far():
    assert forgetting([[0.9], [0.7, 0.8], [0.6, 0.7, 1.0]]) == pytest.approx(0.2)


def test_one_task_has_forgotten_nothing():
    assert forgetting([[0.5]]) == 0
    assert forgetting([[0.5]], average=False).shape == (0,)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: average_score(R[:2]), "square"),
        (lambda: average_score([]), "square"),
        (lambda: forgetting(R, reference="worst"), "best_before"),
        (lambda: intransigence(R, [1, 1]), "3 of them"),
        (lambda: delayed_generalization_gap(R, R[:2, :2]), "same run"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
