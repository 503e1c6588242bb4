"""Small calls, long streams and large calls, each beside a peer or a floor in the same run."""

import argparse
from copy import copy
from time import perf_counter
from unittest.mock import patch

import numpy as np
from scipy import linalg
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

import sklearn_cl as cl
from sklearn_cl.datasets import load_mnist

CALL_ROWS = 32
WIDTH = 4096


def timed(function, *args, **options):
    start = perf_counter()
    function(*args, **options)
    return perf_counter() - start


def in_calls(model, X, y, n_calls, *, predicts=False, **options):
    """Return the seconds of each call, and of a prediction of its rows before it if asked."""
    seconds = []
    for rows in np.arange(n_calls * CALL_ROWS).reshape(n_calls, -1):
        seconds.append(timed(model.predict, X[rows]) if predicts else 0)
        seconds[-1] += timed(model.partial_fit, X[rows], y[rows], **options)
    return np.array(seconds)


def beside_scikit_learn(makers, X, y, X_test, y_test, seeds):
    for make, options in makers:  # what a process does once is not counted
        in_calls(make(0), X, y, 3, **options)
    totals = []
    for make, options in makers:
        models = [make(seed) for seed in seeds]
        seconds = np.array([in_calls(model, X, y, 100, **options) for model in models])
        scores = [model.score(X_test, y_test) for model in models]
        totals.append(seconds.sum(axis=1).mean())
        print(
            f"  {type(models[0]).__name__}: {totals[-1]:.2f} s, the last 50 calls "
            f"{1000 * seconds[:, 50:].mean():.1f} ms each, score {np.mean(scores):.3f}"
        )
    print(f"  ratio {totals[0] / totals[1]:.1f}")


def classifier(args):
    """100 calls of 32 MNIST rows"""
    X, X_test, y, y_test = load_mnist(args.data)
    makers = [
        (lambda seed: cl.ContinualMLPClassifier(random_state=seed), {}),
        (lambda seed: MLPClassifier((500,), random_state=seed), {"classes": range(10)}),
    ]
    beside_scikit_learn(makers, X, y, X_test, y_test, args.seeds)


def regressor(args):
    """100 calls of 32 rows of Friedman's first function, standardised"""
    X, y = map(scale, make_friedman1(5000, noise=0.5, random_state=0))
    makers = [
        (lambda seed: cl.SketchedJacobianRegressor(random_state=seed), {}),
        (lambda seed: MLPRegressor(random_state=seed), {}),
    ]
    beside_scikit_learn(makers, X, y, X[3200:], y[3200:], args.seeds)


def closed_form(args):
    """Calls of 32 rows on 4,096 features, after 20,000 rows"""
    images, _, digits, _ = load_mnist(args.data)
    ridge = cl.ContinualRidgeClassifier(features=cl.RandomReLUFeatures(WIDTH), random_state=0)
    cases = [
        (ridge, images, digits),
        (
            cl.ContinualRidge(features="auto", alpha="auto", random_state=0),
            *make_friedman1(25000, noise=0.5, random_state=0),
        ),
    ]
    for model, X, y in cases:
        model.fit(X[-20000:], y[-20000:])
        one_row = timed(model.partial_fit, X[:1], y[:1])
        alone, in_turn = (in_calls(copy(model), X, y, 100, predicts=p) for p in (False, True))
        with patch("sklearn_cl.linear._tuned.MIN_ORDER_TO_WAIT", np.inf):
            afresh = in_calls(copy(model), X, y, 6, predicts=True)[1:].mean()
        print(
            f"  {type(model).__name__}: one row {1000 * one_row:.1f} ms; 100 calls "
            f"{1000 * alone.mean():.0f} ms each (median {1000 * np.median(alone):.1f}); each after "
            f"a prediction {1000 * in_turn.mean():.0f} ms; solving afresh {1000 * afresh:.0f} ms, "
            f"ratio {afresh / in_turn.mean():.1f}"
        )


def sketch(args):
    """The closed form under "sketch", on 22 tasks of 1,000 rows and 4,096 features"""
    X, _, y, _ = load_mnist(args.data)
    for decay in 1.0, 0.25:
        features = cl.RandomReLUFeatures(WIDTH)
        model = cl.ContinualRidgeClassifier(features=features, penalty="sketch", decay=decay)
        tasks = enumerate(np.arange(22000).reshape(22, -1))
        seconds = [timed(model.partial_fit, X[rows], y[rows], task) for task, rows in tasks]
        blocks = np.ones((model.memory_bytes_ // (8 * WIDTH), WIDTH))
        print(
            f"  decay={decay}: the 2nd task {seconds[1]:.2f} s, the 22nd {seconds[-1]:.2f} s; "
            f"{len(blocks) // 400} blocks, whose product takes "
            f"{timed(np.matmul, blocks.T, blocks):.2f} s"
        )


def bare_products(X, y, width):
    """The features and their products in float32, and a float64 factorisation for each task."""
    weights = np.random.default_rng(0).standard_normal((X.shape[1], width), np.float32)
    gram = np.eye(width)
    for task in range(5):
        features = np.maximum(X[y // 2 == task] @ weights, 0)
        gram += features.T @ features
        linalg.cholesky(gram.T, lower=True, check_finite=False)


def split(args):
    """Split MNIST on 4,704 random features"""
    X, _, y, _ = load_mnist(args.data)
    model, runs = cl.ContinualRidgeClassifier(features=cl.RandomReLUFeatures(4704)), []
    for seed in args.seeds:
        ours = timed(model.set_params(random_state=seed).fit, X, y, task_id=y // 2)
        runs.append((ours, timed(bare_products, X, y, 4704)))
    ours, bare = np.mean(runs, axis=0)
    print(f"  ours {ours:.1f} s, the bare products {bare:.1f} s, ratio {ours / bare:.2f}")


PARTS = {f.__name__: f for f in (classifier, regressor, closed_form, sketch, split)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of MNIST's IDX files; without it, OpenML is used")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    for part in args.parts:
        print(PARTS[part].__doc__, flush=True)
        PARTS[part](args)


if __name__ == "__main__":
    main()
