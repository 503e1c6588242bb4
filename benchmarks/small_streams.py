"""The nets' defaults on two offline streams, over three seeds. About a minute on two cores."""

import numpy as np
from sklearn.datasets import load_digits, make_friedman1
from sklearn.model_selection import train_test_split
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


if __name__ == "__main__":
    print(f"{'stream':10}{'settings':12}{'mean':>6}  by seed")
    for run in (friedman, digits):
        for name, options in {"defaults": {}, "no penalty": {"penalty": "none"}}.items():
            scores = np.array([run(seed, **options) for seed in SEEDS])
            print(f"{run.__name__:10}{name:12}{scores.mean():6.3f} ", *scores.round(3), flush=True)
