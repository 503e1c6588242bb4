"""Rehearsal beside no memory of rows, and beside stored rows of the same size in bytes."""

import argparse

import pandas as pd

from sklearn_cl import ContinualMLPClassifier, ContinualMLPRegressor
from sklearn_cl.datasets import load_fashion_mnist, load_mnist

from . import real_streams as streams
from .real_peers import task_by_task

IMAGES = {"mnist": load_mnist, "fashion": load_fashion_mnist}
# As many as by default, and few.
MAX_GROUPS = {"mnist": [512, 20], "fashion": [512]}


def sides(args, name):
    if name not in IMAGES:
        return streams.table_stream(args.data, name).split()
    X, X_test, y, y_test = IMAGES[name](getattr(args, name))
    return (
        streams.Stream(pd.DataFrame(rows), labels, labels // 2, True)
        for rows, labels in ((X, y), (X_test, y_test))
    )


def compare(train, test, seed, max_groups):
    """Yield (setting, score, bytes beyond the curvature's)."""
    estimator = ContinualMLPClassifier if train.has_classes else ContinualMLPRegressor

    def run(**options):
        model = task_by_task(estimator(random_state=seed, **options), train)[0]
        return 100 * model.score(test.X, test.y), model.memory_bytes_

    def size(n_rows):
        """Only the number of rows and their width matter, so one epoch will do."""
        model = estimator(replay_size=n_rows, max_epochs=1, rehearsal=False)
        return task_by_task(model, train)[0].memory_bytes_

    score, bare = run(rehearsal=False)
    yield "neither", score, 0
    row_bytes = (size(100) - bare) / 100
    for count in max_groups:
        score, total = run(max_groups=count)
        yield f"max_groups={count}", score, total - bare
        n_rows = round((total - bare) / row_bytes)
        score, total = run(replay_size=n_rows)
        yield f"replay_size={n_rows}", score, total - bare


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder of real_data.py")
    for name in IMAGES:
        parser.add_argument(f"--{name}", help="a folder of IDX files; without it, OpenML is used")
    names = [*IMAGES, *streams.ELEVEN]
    usual = ["mnist", "vowel", "dna", "hpc", "concrete"]
    parser.add_argument("--streams", nargs="+", choices=names, default=usual)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.streams:
        for setting, score, size in compare(
            *sides(args, name), args.seed, MAX_GROUPS.get(name, [512])
        ):
            print(f"{name:10}{setting:20}{score:7.2f}{size / 1e3:10,.0f} kB", flush=True)


if __name__ == "__main__":
    main()
