"""evaluate_stream, and the pictures of its results."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.linear_model import Ridge, SGDClassifier
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualRidge,
    ContinualRidgeClassifier,
    SketchedJacobianRegressor,
    TaskSequence,
)
from sklearn_cl.datasets import (
    TaskStream,
    make_column_tasks,
    make_permuted_tasks,
    make_regression_tasks,
    make_split_tasks,
    make_xor_tasks,
)
from sklearn_cl.metrics import average_score, forgetting
from sklearn_cl.model_selection import evaluate_stream
from sklearn_cl.plotting import ScoreCurveDisplay, ScoreMatrixDisplay

X, Y = make_blobs(240, 5, centers=6, cluster_std=3, random_state=0)
TRAIN, TEST = make_split_tasks(X, Y).train_test_split()
NET = {"hidden_layer_sizes": 10, "max_epochs": 3, "batch_size": 20, "random_state": 0}


@pytest.mark.parametrize("learner", [ContinualRidgeClassifier(), SGDClassifier(random_state=0)])
def test_scores_equal_a_hand_written_loop(learner):
    result = evaluate_stream(learner, iter(TRAIN), list(TEST))
    assert not hasattr(learner, "classes_")
    model = clone(learner)
    for i, (X, y, _) in enumerate(TRAIN):
        model.partial_fit(X, y, classes=range(6) if isinstance(model, SGDClassifier) else None)
        assert_array_equal(result.scores[i], [model.score(X, y) for X, y, _ in TEST])
    assert_allclose(result.estimator.coef_, model.coef_)
    assert (result.fit_times > 0).all()
    assert result.memory_bytes[-1] == getattr(model, "memory_bytes_", result.memory_bytes[0]) > 0


def test_the_reference_is_trained_on_all_rows_so_far():
    train, test = make_regression_tasks(3, 40, 4).train_test_split()
    result = evaluate_stream(ContinualRidge(penalty=None), train, test, reference=True)
    for i in range(3):
        joint = Ridge().fit(*train[: i + 1].stack()[:2])
        assert_allclose(result.reference_scores[i], [joint.score(X, y) for X, y, _ in test])


def test_without_a_test_stream_each_task_is_scored_before_it_is_learned():
    stream = make_column_tasks(X, X[:, 1], 0, n_tasks=3)
    result = evaluate_stream(ContinualRidge(), stream)
    expected = [Ridge().fit(*stream[:i].stack()[:2]).score(*stream[i][:2]) for i in (1, 2)]
    assert_allclose(result.scores_before_learning, [np.nan, *expected])
    assert f"mean score before learning: {np.mean(expected):.3f}" in str(result)
    assert len(result.to_frame()) == 2


def test_a_sequence_with_a_task_column():
    stream = make_column_tasks(np.c_[X, Y // 2], Y, -1)
    model = TaskSequence(ContinualRidgeClassifier(), task_column=-1)
    result = evaluate_stream(model, stream, stream, reference=True)
    assert_array_equal(result.scores, result.reference_scores)
    assert result.estimator.tasks_ == [0, 1, 2]


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr", "neg_brier_score"])
def test_probabilities_of_classes_yet_to_come_are_left_blank(scoring):
    result = evaluate_stream(ContinualMLPClassifier(**NET), TRAIN, TEST, scoring=scoring)
    assert_array_equal(np.isfinite(result.scores), np.tri(3))


def test_summary_frame_and_progress(capsys):
    result = evaluate_stream(ContinualRidgeClassifier(), TRAIN, TEST, reference=True, verbose=1)
    assert "3/3" in capsys.readouterr().err
    assert f"average score: {average_score(result.scores):.3f}" in str(result)
    assert f"forgetting: {forgetting(result.scores):.3f}" in str(result)
    assert "intransigence: 0.000" in str(result)
    table = result.to_frame().pivot(index="after_task", columns="task", values="score")
    assert_array_equal(table, result.scores)


@pytest.mark.parametrize(
    ("curves", "steps"), [(True, range(0, 28, 3)), (4, [0, 4, 8, 9, 12, 16, 18, 20, 24, 27])]
)
def test_curves_follow_training_without_changing_it(curves, steps):
    pipeline = make_pipeline(StandardScaler(), ContinualMLPClassifier(loss="log_loss", **NET))
    result = evaluate_stream(pipeline, TRAIN, TEST, curves=curves)
    assert_array_equal(result.scores, evaluate_stream(pipeline, TRAIN, TEST).scores)
    assert_array_equal(result.curve_steps, steps)
    assert_allclose(result.curve_losses[0], [np.log(2), np.nan, np.nan], rtol=1e-6)
    final = [log_loss(y, result.estimator.predict_proba(X), labels=range(6)) for X, y, _ in TEST]
    assert_allclose(result.curve_losses[-1], final, rtol=1e-5)
    assert result.estimator.estimator_[-1].callbacks is None


def test_curves_of_a_regressor_are_on_the_training_rows_without_a_test_stream():
    stream = make_regression_tasks(2, 40, 3)
    model = SketchedJacobianRegressor(parametrization="ntk", **NET)
    result = evaluate_stream(model, stream, curves=True)
    final = [np.mean((result.estimator.predict(X) - y) ** 2) / 2 for X, y, _ in stream]
    assert_allclose(result.curve_losses[-1], final)


@pytest.mark.parametrize(
    ("train", "test", "options", "message"),
    [
        (make_permuted_tasks(X, Y), make_permuted_tasks(X, Y, random_state=1), {}, "permutations"),
        (make_xor_tasks(), make_xor_tasks(random_state=1), {}, "means differ"),
        (TRAIN, make_split_tasks(X, Y, random_state=0), {}, "class_groups"),
        (TRAIN, TEST[:2], {}, "with_data"),
        ([(X, Y)], None, {}, "from_arrays"),
        (TRAIN, TEST, {"curves": True}, "nets"),
        (TRAIN, TEST, {"scoring": "roc_auc_typo"}, "roc_auc_typo"),
    ],
)
def test_mistakes_are_named(train, test, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate_stream(ContinualRidgeClassifier(), train, test, **options)


def axes():
    return Figure().subplots()


def test_the_matrix_display_shows_the_scores():
    names = ["may", "june", "july"]
    train, test = (TaskStream([task[:2] for task in stream], names) for stream in (TRAIN, TEST))
    R = evaluate_stream(ContinualRidgeClassifier(), train, test).scores
    display = ScoreMatrixDisplay.from_estimator(ContinualRidgeClassifier(), train, test, ax=axes())
    assert_array_equal(display.im_.get_array(), R)
    assert (display.text_[3].get_text(), display.text_[3].get_position()) == (
        f"{R[1, 0]:.2f}",
        (0, 1),
    )
    assert [label.get_text() for label in display.ax_.get_yticklabels()] == names


def test_the_curve_display_shows_tasks_or_methods():
    model = ContinualRidgeClassifier(penalty="ewc")
    R = evaluate_stream(model, TRAIN, TEST).scores
    by_task = ScoreCurveDisplay.from_estimator(model, TRAIN, TEST, ax=axes())
    assert_array_equal(by_task.lines_[1].get_xydata(), [[1, R[1, 1]], [2, R[2, 1]]])
    methods = {"exact": ContinualRidgeClassifier(), "ewc": model}
    by_method = ScoreCurveDisplay.from_estimator(methods, TRAIN, TEST, ax=axes())
    assert [line.get_label() for line in by_method.lines_] == ["exact", "ewc"]
    assert_allclose(by_method.lines_[1].get_ydata(), [R[i, : i + 1].mean() for i in range(3)])
    before = ScoreCurveDisplay.from_estimator(model, TRAIN, ax=axes())
    assert_array_equal(before.lines_[0].get_xydata(), [[1, 0], [2, 0]])
    with pytest.raises(ValueError, match="same streams"):
        ScoreCurveDisplay({"a": R, "b": R[:2, :2]}).plot(axes())


def test_a_foreign_pipeline_on_frames_one_class_at_a_time():
    stream = make_split_tasks(pd.DataFrame(X, columns=list("abcde")), Y, 6)
    pipeline = make_pipeline(FunctionTransformer(lambda X: X / 10), SGDClassifier(random_state=0))
    result = evaluate_stream(pipeline, stream, stream, reference=True)
    assert_array_equal(result.reference_scores[0], [1, 0, 0, 0, 0, 0])
    assert average_score(result.reference_scores) > average_score(result.scores) + 0.3


@pytest.mark.parametrize("learner", [ContinualRidgeClassifier(penalty="ewc"), GaussianNB()])
@pytest.mark.filterwarnings("ignore:divide by zero")  # GaussianNB's, on classes without rows
def test_task_aware_scores_are_among_each_tasks_own_classes(learner, digits):
    train = make_split_tasks(digits[0], digits[2], 4)
    test = train.with_data(digits[1], digits[3])
    result = evaluate_stream(learner, train, test, task_aware=True)
    method = getattr(result.estimator, "decision_function", None) or result.estimator.predict_proba
    for (X, y, _), score in zip(test, result.scores[-1], strict=True):
        own = np.unique(y)
        assert score == np.mean(own[method(X)[:, own].argmax(axis=1)] == y)
    assert result.scores[-1].mean() > evaluate_stream(learner, train, test).scores[-1].mean()


def test_task_aware_probabilities_and_mistakes(digits):
    train, test = make_split_tasks(digits[0], digits[2]).train_test_split()
    for scoring, least in ("roc_auc", 0.95), ("neg_log_loss", -0.3):
        result = evaluate_stream(
            ContinualRidgeClassifier(), train, test, scoring=scoring, task_aware=True
        )
        assert result.scores[-1].min() > least
    with pytest.raises(ValueError, match="needs a classifier"):
        evaluate_stream(ContinualRidge(), train, test, task_aware=True)
    with pytest.raises(ValueError, match="scoring must be one name"):
        evaluate_stream(ContinualRidgeClassifier(), train, test, scoring=["accuracy", "f1_macro"])
