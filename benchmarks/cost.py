"""What a month costs, beside refitting on all rows. The peer "catboost" needs catboost."""

import argparse
import tracemalloc
from copy import copy
from functools import partial
from importlib.util import find_spec
from time import perf_counter
from timeit import repeat
from unittest.mock import patch

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from matplotlib import pyplot
from sklearn.metrics import mean_absolute_error

from benchmarks import business
from benchmarks import real_streams as streams
from benchmarks.real_peers import ridge_for
from sklearn_cl import ContinualClassifier, ContinualRegressor


def seconds(function, *args):
    start = perf_counter()
    function(*args)
    return perf_counter() - start


def ten_tasks(args):
    """The business streams, beside the table ridge, and peers that are refitted after each task."""
    rows = {}
    for name in streams.BUSINESS:
        train, test = streams.business(args.data, name)
        all_rows, held_out = business.typed(train, test)
        so_far = [all_rows.take(np.flatnonzero(all_rows.task <= last)) for last in range(10)]
        rows[name] = {
            "ours": seconds(business.month_by_month, business.continual(train, 0), train),
            "ridge": seconds(business.month_by_month, ridge_for(train, 0), train),
            "lightgbm": sum(seconds(business.lightgbm(train, 0).fit, s.X, s.y) for s in so_far),
        }
        if find_spec("catboost"):
            few = held_out.take(np.arange(200))
            refits = (seconds(business.catboost_on_all_rows, each, few, 0) for each in so_far)
            rows[name]["catboost"] = sum(refits)
        print(name, rows[name], flush=True)
    print(pd.DataFrame(rows).T.mean().round(1).to_string())


def generated(seed, n_rows, n_columns=20):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(n_rows, n_columns))).add_prefix("x")
    y = 10 * np.sin(np.pi * X.x0 * X.x1) + 20 * (X.x2 - 0.5) ** 2 + 10 * X.x3 + 5 * X.x4
    return X, y + rng.normal(size=n_rows)


def long_history(args):
    """Twenty tasks of 250,000 rows. The last is also learned by the default learner."""
    model, tasks, ours, refits = (
        ContinualRegressor(LGBMRegressor(verbose=-1), random_state=0),
        [],
        [],
        {},
    )
    for task in range(1, 21):
        tasks.append(generated(task, 250_000))
        if task == 20:
            default = copy(model).set_params(estimator=None).refit()
            print(f"the default's last call: {seconds(default.partial_fit, *tasks[-1], 20):.1f} s")
        if task in {10, 20}:
            tracemalloc.start()
            copy(model).partial_fit(*tasks[-1], task)
            print(f"task {task}: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at the peak")
            tracemalloc.stop()
        ours.append(seconds(model.partial_fit, *tasks[-1], task))
        if task in {1, 5, 10, 15, 20}:
            peer = LGBMRegressor(verbose=-1)
            refits[task] = seconds(peer.fit, *map(pd.concat, zip(*tasks, strict=True)))
    print("ours, seconds:", *np.round(ours, 1), "\nrefits:", refits)
    test = generated(0, 100_000)
    print(
        "R²: ours, default, refit:",
        *(round(100 * m.score(*test), 2) for m in (model, default, peer)),
    )
    ax = pyplot.subplots(figsize=(6, 3), layout="constrained")[1]
    ax.plot(range(1, 21), ours, label="LightGBM on stand-ins")
    ax.plot(list(refits), list(refits.values()), "o-", label="LightGBM refitted on all rows")
    ax.set(xlabel="task of 250,000 rows", ylabel="seconds", xticks=list(refits), ylim=0)
    ax.legend()
    ax.figure.savefig("cost.png", dpi=110)


def flights(args):
    """The error on a held-out tenth of all months, and what thinning adds to it."""
    stream = streams.flights(args.data)
    stream = stream._replace(X=stream.X.rename(columns={"time_hour": "date"}))
    is_test = np.random.default_rng(0).random(len(stream.y)) < 0.1
    train, test = (stream.take(np.flatnonzero(side)) for side in (~is_test, is_test))
    naive = (s._replace(X=s.X.assign(date=s.X["date"].str[:19])) for s in (train, test))
    all_rows, held_out = business.typed(*naive)
    peer = business.lightgbm(train, 0).fit(all_rows.X, all_rows.y)
    print(f"LightGBM on all rows: {mean_absolute_error(test.y, peer.predict(held_out.X)):.2f}")

    def show(label, *estimator, **options):
        model = business.continual(train, 0, *estimator, **options)
        model.fit(train.X, train.y, task_id=train.task)
        print(f"{label}: {mean_absolute_error(test.y, model.predict(test.X)):.2f}", flush=True)

    show("the default")
    show("LightGBM on 100,000 stand-ins", business.lightgbm(train, 0), max_stand_ins=100_000)
    with patch("sklearn_cl.stand_ins._tuned.LEAST_ROWS_FOR_HARDNESS", np.inf):
        show("the same, thinned uniformly", business.lightgbm(train, 0), max_stand_ins=100_000)


def small_calls(args):
    (X, y), test = generated(1, 32_000, 10), generated(0, 10_000, 10)

    def learn(model, size, has_ids):
        for start in range(0, len(y), size):
            model.partial_fit(
                X[start : start + size], y[start : start + size], start if has_ids else None
            )

    for size, has_ids in (32_000, False), (32, False), (32, True):
        model = ContinualRegressor(random_state=0)
        time = seconds(learn, model, size, has_ids)
        print(f"calls of {size}, ids {has_ids}: {time:.1f} s, R² {100 * model.score(*test):.2f}")


def predicting(args):
    """Beside LGBMClassifier with as many trees."""
    train, test = streams.business(args.data, "adult")
    model = ContinualClassifier(random_state=0).fit(train.X, train.y, task_id=train.task)
    members = model._state.model.learner.members
    n_trees = sum(b.num_trees() for each in members for b in getattr(each, "boosters", ()))
    all_rows, held_out = business.typed(train, test)
    peer = LGBMClassifier(n_estimators=n_trees, verbose=-1).fit(all_rows.X, all_rows.y)
    for n_rows, count in (1, 200), (100_000, 3):
        rows = np.arange(n_rows) % len(test.y)
        pairs = (model, test.X.iloc[rows]), (peer, held_out.X.iloc[rows])
        times = (
            np.median(repeat(partial(m.predict_proba, X), number=1, repeat=count)) for m, X in pairs
        )
        print(
            f"{n_rows:,} rows, {n_trees} trees, ms of ours and its:",
            *(f"{1000 * t:.1f}" for t in times),
        )


SIZES = {"rows": 10_000, "columns": 10, "classes": 5, "categories": 100, "tasks": 2}


def times_and_peak(rows, columns, classes, categories, tasks):
    model, times = ContinualClassifier(random_state=0), []
    for task in range(tasks):
        X, values = generated(task, rows, columns)
        X["shop"] = np.random.default_rng(task).integers(categories, size=rows).astype(str)
        X["shop"], y = "shop " + X["shop"], pd.qcut(values, classes, labels=False)
        before = copy(model)
        times.append(seconds(model.partial_fit, X, y, task))
    tracemalloc.start()
    before.partial_fit(X, y, task)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array(times), peak / 1e6


def growth(args):
    """Ten times the rows, and so on: the seconds of all calls, and the peak of the last."""
    for name in args.grown:
        times, peak = times_and_peak(**{k: v * (10 if k == name else 1) for k, v in SIZES.items()})
        print(f"{name}: {times.sum():.1f} s, {peak:.0f} MB; by call", *times.round(1), flush=True)


PARTS = {
    part.__name__: part
    for part in (ten_tasks, long_history, flights, small_calls, predicting, growth)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with business/ and tables/, of gzipped CSV files")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    grown = ["nothing", *SIZES]
    parser.add_argument("--grown", nargs="+", choices=grown, default=grown, help="under growth")
    arguments = parser.parse_args()
    for part in arguments.parts:
        print(part, flush=True)
        PARTS[part](arguments)
