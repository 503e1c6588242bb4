"""scikit-learn's own checks, on every estimator and every penalty."""

import pytest
from modules import LazyMLP
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

from sklearn_cl import (
    ContinualMLPClassifier,
    ContinualNetClassifier,
    ContinualNetRegressor,
    ContinualRidge,
    ContinualRidgeClassifier,
    RandomReLUFeatures,
    SketchedJacobianRegressor,
    TaskSequence,
)

SHARED = ["none", "l2", "layerwise", "ewc", "sketch", "exact"]
SMALL_NET = {"hidden_layer_sizes": (16,), "max_epochs": 25, "learning_rate": 0.05}

DEFAULTS = [
    ContinualRidge(),
    ContinualRidgeClassifier(),
    ContinualMLPClassifier(),
    SketchedJacobianRegressor(),
    ContinualNetClassifier(LazyMLP, max_epochs=25, learning_rate=0.05),
    ContinualNetRegressor(LazyMLP, max_epochs=25, learning_rate=0.05),
    RandomReLUFeatures(),
    TaskSequence(ContinualRidge()),
]
VARIANTS = [
    *(
        variant
        for ridge in (ContinualRidge, ContinualRidgeClassifier)
        for variant in (
            *(ridge(penalty=penalty) for penalty in [*SHARED, "lowrank"]),
            ridge(penalty="sketch", sketch="count"),
            ridge(alpha="auto"),
        )
    ),
    *(
        variant
        for net in (ContinualMLPClassifier, SketchedJacobianRegressor)
        for variant in (
            *(net(penalty=penalty, sketch_size=8, **SMALL_NET) for penalty in [*SHARED, "kfac"]),
            net(penalty="sketch", sketch="gaussian", sketch_size=8, **SMALL_NET),
        )
    ),
    ContinualMLPClassifier(loss="log_loss", batch_size=64, replay_size=10, **SMALL_NET),
    ContinualRidgeClassifier(features=RandomReLUFeatures(50)),
    TaskSequence(ContinualRidgeClassifier()),
    TaskSequence(ContinualMLPClassifier(random_state=0, **SMALL_NET)),
    TaskSequence(make_pipeline(MaxAbsScaler(), ContinualRidge())),
    TaskSequence(make_pipeline(StandardScaler(), ContinualRidgeClassifier())),
    TaskSequence(GaussianNB()),
]

# The checks provoke warnings on purpose, and look at those that matter to them.
pytestmark = pytest.mark.filterwarnings("ignore")


@parametrize_with_checks(DEFAULTS + VARIANTS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", DEFAULTS, ids=repr)
@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
def test_checks_outside_check_estimator(estimator, check):
    check(type(estimator).__name__, estimator)
