"""Final accuracy on Split and Permuted MNIST, at λ = 1 and default damping.

One output layer, no task id at test time, no stored rows. The whole table takes about
20 minutes on two cores.
"""

import argparse
from functools import partial
from time import perf_counter

import numpy as np
from sklearn.model_selection import train_test_split

from sklearn_cl import ContinualMLPClassifier, ContinualRidgeClassifier, RandomReLUFeatures
from sklearn_cl.datasets import (
    load_fashion_mnist,
    load_mnist,
    make_permuted_tasks,
    make_split_tasks,
)

ridge = partial(ContinualRidgeClassifier, features=RandomReLUFeatures(4704))
MODELS = {
    "features-exact": partial(ridge, penalty="exact"),
    "features-sketch-400": partial(ridge, penalty="sketch", sketch_size=400),
    "features-lowrank-100": partial(ridge, penalty="lowrank", sketch_size=100),
    "mlp-default": partial(ContinualMLPClassifier, hidden_layer_sizes=(500,)),
    "mlp-ewc": partial(ContinualMLPClassifier, hidden_layer_sizes=(500,), penalty="ewc"),
    "mlp-sketch-100": partial(
        ContinualMLPClassifier, penalty="sketch", sketch_size=100, max_epochs=2, batch_size=256
    ),
}
STREAMS = {
    "split": partial(make_split_tasks, n_tasks=5),
    "permuted": partial(make_permuted_tasks, n_tasks=10),
}


def run(model, train, test):
    """Return the mean accuracy over tasks in %, the seconds spent learning, and the MB kept."""
    seconds = 0.0
    for X, y, task_id in train:
        start = perf_counter()
        model.partial_fit(X, y, task_id)
        seconds += perf_counter() - start
    accuracy = np.mean([model.score(X, y) for X, y, _ in test])
    return 100 * accuracy, seconds, model.memory_bytes_ / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of IDX files; without it, OpenML is used")
    parser.add_argument("--fashion", action="store_true", help="use Fashion-MNIST")
    parser.add_argument(
        "--validation",
        action="store_true",
        help="score on a sixth of the training rows, held out: use this to choose settings",
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--streams", nargs="+", choices=STREAMS, default=list(STREAMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()

    X, X_test, y, y_test = (load_fashion_mnist if args.fashion else load_mnist)(args.data)
    if args.validation:
        X, X_test, y, y_test = train_test_split(X, y, test_size=1 / 6, random_state=0)
    print(f"{'model':22}{'stream':10}{'accuracy':>9}{'seconds':>9}{'kept, MB':>10}  by seed")
    for stream in args.streams:
        train = STREAMS[stream](X, y)
        test = train.with_data(X_test, y_test)
        for name in args.models:
            runs = np.array([run(MODELS[name](random_state=s), train, test) for s in args.seeds])
            accuracy, seconds, memory = runs.mean(axis=0)
            line = f"{name:22}{stream:10}{accuracy:9.2f}{seconds:9.0f}{memory:10.1f}"
            print(line, "", *runs[:, 0].round(2), flush=True)


if __name__ == "__main__":
    main()
