"""Tables of customers, shops and terminals, totals of claims, and the choice of decay.

The peers have all rows, and "catboost" needs catboost. Scores are times 100.
"""

import argparse
from importlib import import_module
from importlib.util import find_spec
from time import perf_counter

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.metrics import average_precision_score, r2_score

from benchmarks import business
from benchmarks import real_streams as streams
from sklearn_cl import ContinualRegressor
from sklearn_cl.metrics import exposure

DECAYS = 1, 0.9, 0.7, 0.5, "auto"


def read(args, name, has_classes):
    X = streams.read(args.data, f"ids/{name}")
    y, task = X.pop("target").to_numpy(), X.pop("task").to_numpy()
    return streams.Stream(X.rename(columns={"time": "date"}), y, task, has_classes)


def sides(args, name):
    stream = read(args, name, has_classes=False)
    train, test = (stream.take(np.flatnonzero(s)) for s in (stream.task >= 0, stream.task < 0))
    return train.split() if args.validation else (train, test)


def score(truth, model, X):
    if truth.has_classes:
        return 100 * average_precision_score(truth.y, model.predict_proba(X)[:, 1])
    return 100 * r2_score(truth.y, model.predict(X))


def peers(args, train, test, seed):
    if args.no_peers:
        return {}
    train, test = business.typed(train, test)
    scores = {"lightgbm": score(test, business.lightgbm(train, seed).fit(train.X, train.y), test.X)}
    if find_spec("catboost"):
        library, strings = import_module("catboost"), list(train.X.select_dtypes("category"))
        kind = library.CatBoostClassifier if train.has_classes else library.CatBoostRegressor
        X, asked = (s.X.assign(**{n: s.X[n].cat.codes for n in strings}) for s in (train, test))
        model = kind(iterations=500, random_seed=seed, verbose=0, allow_writing_files=False)
        scores["catboost"] = score(test, model.fit(X, train.y, cat_features=strings), asked)
    return scores


def lectures(args, seed):
    train, test = sides(args, "lectures")
    model = business.month_by_month(business.continual(train, seed), train)
    other = business.continual(train, seed, business.lightgbm(train, seed))
    other.fit(train.X, train.y, task_id=train.task)
    scores = {"ours": score(test, model, test.X), "with LightGBM": score(test, other, test.X)}
    return scores | peers(args, train, test, seed)


def wild_month(args, seed):
    """The targets of the fifth month are 100 times too large, and it is forgotten at the end."""
    train, test = sides(args, "lectures")
    wild, clean = business.continual(train, seed), business.continual(train, seed)
    for number, task in enumerate(train.tasks()):
        wild.partial_fit(task.X, task.y * (100 if number == 4 else 1), number)
        if number != 4:
            clean.partial_fit(task.X, task.y, number)
    return {
        "forgotten": score(test, wild.forget(4), test.X),
        "never had": score(test, clean, test.X),
    }


def on_next_tasks(model, stream, first, measure=None):
    """Return the mean score on each task from the ``first`` on, before it is learned."""
    past, scores, tasks = stream.take(np.flatnonzero(stream.task < first)), [], stream.tasks()
    model.fit(past.X, past.y, task_id=past.task)
    for number, task in list(enumerate(tasks))[first:]:
        scores.append(
            100 * model.score(task.X, task.y) if measure is None else measure(task, model, task.X)
        )
        if number < len(tasks) - 1:
            model.partial_fit(task.X, task.y, number)
    return np.mean(scores)


def card_fraud(args, seed):
    stream = read(args, "card_fraud", has_classes=True)
    if args.validation:  # the first eight tasks
        stream = stream.take(np.flatnonzero(stream.task < 8))
    ours = on_next_tasks(business.continual(stream, seed), stream, 4, score)
    others = [
        peers(args, stream.take(np.flatnonzero(stream.task < number)), task, seed)
        for number, task in list(enumerate(stream.tasks()))[4:]
    ]
    return {"ours": ours} | pd.DataFrame(others).mean().to_dict()


def decay(args, seed):
    """elec is scored by accuracy, card_fraud by average precision, and king_county by R²."""
    steady = streams.business(args.data, "king_county")[0]
    steady = steady._replace(task=np.random.default_rng(0).integers(10, size=len(steady.y)))
    cases = {
        "elec": (streams.table_stream(args.data, "elec"), None),
        "card_fraud": (read(args, "card_fraud", has_classes=True), score),
        "king_county at random": (steady, None),
    }
    return {
        f"{name}, {each}": on_next_tasks(business.continual(own, seed, decay=each), own, 4, measure)
        for name, (own, measure) in cases.items()
        for each in DECAYS
    }


def totals(args, seed):
    """The predicted total of claims over the true one, on a sample of 12,000 policies."""
    stream = read(args, "car_claims", has_classes=False)
    rows = np.random.default_rng(seed).choice(np.flatnonzero(stream.task >= 0), 12_000, False)
    stream = stream.take(rows)
    X, years = stream.X.drop(columns="years"), stream.X["years"].to_numpy()
    model = ContinualRegressor(random_state=seed)
    model.fit(X, stream.y, task_id=stream.task, sample_weight=years)
    return {"ratio": model.predict(X) @ years / (stream.y @ years)}


def given_away(args, seed):
    """By ``exposure`` on 3,000 rows, which sees the means but does not look at the sums."""
    row = {}
    for name, has_classes in ("lectures", False), ("card_fraud", True):
        stream = read(args, name, has_classes)
        model = business.continual(stream, seed)
        found = exposure(model, stream.X, stream.y, n_rows=3000, random_state=seed)
        row |= {
            f"{name}, {what}": 100 * value
            for what, value in vars(found).items()
            if what != "n_rows"
        }
    return row


def sums_given_away(args, seed):
    """Someone holds the file, and looks up one row's student and lecturer in its month's sums."""
    from sklearn_cl.stand_ins.keeping._means import ColumnMeans, _values_of

    train, test = sides(args, "lectures")
    model = ContinualRegressor(LGBMRegressor(verbose=-1), random_state=seed)
    state, row = model.fit(train.X, train.y, task_id=train.task)._state, {}
    for label, rows in ("learned", train.tasks()[-1]), ("strangers", test):
        table, weights = state.schema.read(rows.X), []
        for column in "student", "lecturer":
            last = [t for t in state.store.sums.by_column()[column] if t.period == 9]
            hashes, codes = _values_of(table, column)
            weights.append(ColumnMeans.of(column, last, ("0",), 1).sums_of(hashes)[codes, 0, 0])
        row[f"% of {label} whose ids are both there"] = 100 * np.mean(np.all(weights, axis=0))
        row[f"% of {label} alone in a sum"] = 100 * np.mean(np.any(np.equal(weights, 1), axis=0))
    return row


def million(args, seed):
    """Each of a million customers comes in each of twelve months. LightGBM is the estimator."""
    rng, n_rows = np.random.default_rng(seed), 1_000_000
    names, effects = pd.Series(np.arange(n_rows)).map("c{}".format), rng.normal(size=n_rows)

    def month():
        X = pd.DataFrame(rng.normal(size=(n_rows, 10))).add_prefix("x")
        return X, np.sin(2 * X.x0) + X.x1 * X.x2 + effects + rng.normal(size=n_rows)

    models = {n: ContinualRegressor(LGBMRegressor(verbose=-1), random_state=seed) for n in "+-"}
    seconds, sums = dict.fromkeys(models, 0.0), np.zeros(n_rows)
    for number in range(12):
        X, y = month()
        for name, rows in ("+", X.assign(customer=names)), ("-", X):
            start = perf_counter()
            models[name].partial_fit(rows, y, number)
            seconds[name] += perf_counter() - start
        # The peer gets each customer's exact mean, and learns the last month's real rows.
        if number == 11:
            exact = LGBMRegressor(verbose=-1).fit(X.assign(mean=sums / 11), y)
        sums += y
    X, y = month()
    return {
        "R²": 100 * models["+"].score(X.assign(customer=names), y),
        "R² with exact means": 100 * exact.score(X.assign(mean=sums / 12), y),
        "R² without customers": 100 * models["-"].score(X, y),
        "seconds": seconds["+"],
        "seconds without": seconds["-"],
        "MB": business.file_size(models["+"]) / 1e6,
        "MB without": business.file_size(models["-"]) / 1e6,
        "MB to serve": business.file_size(models["+"], predict_only=True) / 1e6,
        "millions of sums": sum(map(len, models["+"]._state.store.sums.tallies)) / 1e6,
    }


def order_numbers(args, seed):
    """Four months of 250,000 rows, each of which has a number of its own."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(1_000_000, 3))).add_prefix("x")
    y, sizes = X.x0 + rng.normal(size=len(X)), {}
    for name, rows in ("MB", X.assign(order=X.index.map("o{}".format))), ("MB without", X):
        model = ContinualRegressor(LGBMRegressor(verbose=-1), random_state=seed)
        sizes[name] = business.file_size(model.fit(rows, y, task_id=X.index // 250_000)) / 1e6
    return sizes


PARTS = {
    part.__name__: part
    for part in (
        lectures,
        card_fraud,
        wild_month,
        decay,
        totals,
        given_away,
        sums_given_away,
        million,
        order_numbers,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with ids/, business/ and tables/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument(
        "--validation",
        action="store_true",
        help="score on a quarter of lectures' training rows, and on card_fraud's first tasks",
    )
    arguments = parser.parse_args()
    for part in arguments.parts:
        runs = pd.DataFrame({seed: PARTS[part](arguments, seed) for seed in arguments.seeds})
        print(f"{part}\n{runs.assign(mean=runs.mean(axis=1)).round(3).to_string()}\n", flush=True)
