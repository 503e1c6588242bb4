"""scikit-learn's own checks, on every estimator, and on each way of solving or training."""

import pytest
from modules import LazyMLP
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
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

# The checks provoke warnings on purpose, and look at those that matter to them.
pytestmark = pytest.mark.filterwarnings("ignore")


def expected_failures(estimator):
    if not isinstance(estimator, ContinualClassifier | ContinualRegressor):
        return {}
    reason = "Repeated rows share their values, and so are pooled and grouped otherwise."
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


@parametrize_with_checks(
    DEFAULTS + ON_RAW_DATA + VARIANTS, expected_failed_checks=expected_failures
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", DEFAULTS, ids=repr)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", [*DEFAULTS, *ON_RAW_DATA, TextFeatures()], ids=repr)
def test_parameters_are_checked(estimator):
    check_param_validation(type(estimator).__name__, estimator)


def test_text_features_pass_the_checks_that_need_no_numbers():
    assert {result["status"] for result in check_estimator(TextFeatures())} == {"passed"}
