"""The nets' defaults on small offline streams, over three seeds. About two minutes."""

import warnings

import numpy as np
from sklearn.datasets import load_diabetes, load_digits, make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from sklearn_cl import ContinualMLPClassifier, SketchedJacobianRegressor
from sklearn_cl.datasets import make_column_tasks, make_split_tasks

SEEDS = range(3)


def final_score(model, stream, X_test, y_test):
    for X, y, task_id in stream:
        model.partial_fit(X, y, task_id)
    return model.score(X_test, y_test)


def friedman(seed, **options):
    """R² after 5,000 rows arrive in five tasks, cut by the first feature."""
    X, y = make_friedman1(7000, noise=0.5, random_state=seed)
    X = StandardScaler().fit(X[:5000]).transform(X)
    stream = make_column_tasks(X[:5000], y[:5000], 0, n_tasks=5)
    model = SketchedJacobianRegressor(random_state=seed, **options)
    return final_score(model, stream, X[5000:], y[5000:])


def digits(seed, **options):
    """Accuracy on a held-out quarter of the digits, after they arrive two classes at a time."""
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, stratify=y, random_state=seed)
    model = ContinualMLPClassifier(random_state=seed, **options)
    return final_score(model, make_split_tasks(X, y, 5), X_test, y_test)


def diabetes(seed, model=None):
    """R² on a held-out quarter, after the rest arrives in five tasks, cut by age."""
    X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=seed)
    if model is not None:
        return model.fit(X, y).score(X_test, y_test)
    stream = make_column_tasks(X, y, 0, n_tasks=5)
    return final_score(SketchedJacobianRegressor(random_state=seed), stream, X_test, y_test)


def noisy(seed, estimator=ContinualMLPClassifier):
    """Log loss after 300 rows, of whose labels 30% are random."""
    X, y = make_classification(2300, 20, n_informative=5, flip_y=0.3, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = estimator(random_state=seed).fit(X[:300], y[:300])
    return log_loss(y[300:], model.predict_proba(X[300:]))


NO_PENALTY = "no penalty", {"penalty": "none"}
PEERS = {
    friedman: NO_PENALTY,
    digits: NO_PENALTY,
    diabetes: ("RidgeCV, all rows", {"model": RidgeCV()}),
    noisy: ("MLPClassifier", {"estimator": MLPClassifier}),
}

if __name__ == "__main__":
    print(f"{'stream':10}{'settings':20}{'mean':>6}  by seed")
    for run, peer in PEERS.items():
        for name, options in ("defaults", {}), peer:
            scores = np.array([run(seed, **options) for seed in SEEDS])
            print(f"{run.__name__:10}{name:20}{scores.mean():6.3f} ", *scores.round(3), flush=True)
