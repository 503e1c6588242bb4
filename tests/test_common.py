"""scikit-learn's own checks, on every estimator, and on each way of solving or training.

Every check runs on every estimator. Most ask about shapes, types, errors and copies, which do not
depend on how long a model trains, so training is cut short for them. An estimator's defaults stay
as they are even then, and the checks that judge what was learned get its whole training.
"""

import pytest
from budgets import brief_nets, brief_stand_ins
from modules import LazyMLP
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
    check_param_validation,
    parametrize_with_checks,
)

from sklearn_cl import (
    ContinualClassifier,
    ContinualMLPClassifier,
    ContinualMLPRegressor,
    ContinualNetClassifier,
    ContinualNetRegressor,
    ContinualRegressor,
    ContinualRidge,
    ContinualRidgeClassifier,
    RandomReLUFeatures,
    SketchedJacobianRegressor,
    TableFeatures,
    TaskSequence,
    TextFeatures,
)

SMALL_NET = {"hidden_layer_sizes": (16,), "max_epochs": 25, "learning_rate": 0.05}

DEFAULTS = [
    ContinualRidge(),
    ContinualRidgeClassifier(),
    ContinualNetClassifier(LazyMLP, max_epochs=25, learning_rate=0.05),
    ContinualNetRegressor(LazyMLP, max_epochs=25, learning_rate=0.05),
    RandomReLUFeatures(),
    TaskSequence(ContinualRidge()),
]
# These match columns by name, where scikit-learn's check of names wants an error.
ON_RAW_DATA = [
    ContinualClassifier(),
    ContinualRegressor(),
    TableFeatures(),
    ContinualMLPClassifier(),
    ContinualMLPRegressor(),
    SketchedJacobianRegressor(),
]
VARIANTS = [
    ContinualRidge(penalty="lowrank"),
    ContinualRidge(alpha="auto"),
    ContinualRidgeClassifier(penalty="sketch"),
    ContinualRidgeClassifier(penalty="ewc"),
    ContinualMLPClassifier(penalty="sketch", sketch_size=8, **SMALL_NET),
    SketchedJacobianRegressor(penalty="ewc", **SMALL_NET),
    ContinualMLPClassifier(loss="log_loss", batch_size=64, replay_size=10, **SMALL_NET),
    ContinualRidgeClassifier(features=RandomReLUFeatures(50)),
    TaskSequence(make_pipeline(MaxAbsScaler(), ContinualRidge())),
    TaskSequence(make_pipeline(StandardScaler(), ContinualRidgeClassifier())),
    TaskSequence(GaussianNB()),
    ContinualClassifier(LogisticRegression()),
    ContinualRegressor(Ridge()),
]
# These ask for a score, or for two fits that agree.
JUDGE_LEARNING = {
    "check_class_weight_classifiers",
    "check_classifiers_train",
    "check_fit_idempotent",
    "check_regressors_train",
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
}

# The checks provoke warnings on purpose, and look at those that matter to them.
pytestmark = pytest.mark.filterwarnings("ignore")


def expected_failures(estimator):
    if not isinstance(estimator, ContinualClassifier | ContinualRegressor):
        return {}
    reason = (
        "A weight of 2 is not a repeated row. Each row gets stand-ins with noise of their own, and "
        "a value is kept only if many rows share it, whatever they weigh."
    )
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


@parametrize_with_checks(
    DEFAULTS + ON_RAW_DATA + VARIANTS, expected_failed_checks=expected_failures, xfail_strict=True
)
def test_scikit_learn_checks(estimator, check):
    judges_learning = check.func.__name__ in JUDGE_LEARNING
    # With keywords, a check comes a second and third time, on read-only or float32 arrays.
    if judges_learning and not check.keywords:
        check(estimator)
        return
    n_epochs = SMALL_NET["max_epochs"] if judges_learning else 4
    if getattr(estimator, "max_epochs", "auto") != "auto":
        estimator = clone(estimator).set_params(max_epochs=n_epochs)
    with brief_stand_ins(), brief_nets(n_epochs):
        check(estimator)


@pytest.mark.parametrize("estimator", [ContinualClassifier(), ContinualRegressor()], ids=repr)
def test_the_expected_failures_come_from_other_predictions_and_from_no_error(estimator):
    for name in expected_failures(estimator):
        with brief_stand_ins(), pytest.raises(AssertionError, match="is not equivalent to fitting"):
            getattr(estimator_checks, name)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", DEFAULTS, ids=repr)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", [*DEFAULTS, *ON_RAW_DATA, TextFeatures()], ids=repr)
def test_parameters_are_checked(estimator):
    check_param_validation(type(estimator).__name__, estimator)


def test_text_features_pass_the_checks_that_need_no_numbers():
    assert {result["status"] for result in check_estimator(TextFeatures())} == {"passed"}
