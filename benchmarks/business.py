"""The eight business streams, learned month by month, beside models that have all the rows.

Scores are AUC or R², times 100. The peer "catboost" needs catboost.
"""

import argparse
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from benchmarks import real_streams as streams
from benchmarks.real_peers import ridge_for
from sklearn_cl import ContinualClassifier, ContinualRegressor, save


def sides(args, name):
    train, test = streams.business(args.data, name)
    return train.split() if args.validation else (train, test)


def score(model, test):
    if test.has_classes:
        return 100 * roc_auc_score(test.y, model.predict_proba(test.X)[:, 1])
    return 100 * r2_score(test.y, model.predict(test.X))


def continual(stream, seed, estimator=None, **options):
    kind = ContinualClassifier if stream.has_classes else ContinualRegressor
    return kind(estimator, random_state=seed, **options)


def month_by_month(model, stream):
    for number, task in enumerate(stream.tasks()):
        model.partial_fit(task.X, task.y, number)
    return model


def dates_as_numbers(X):
    """Each date gives a count of days, a weekday and an hour."""
    X = X.copy()
    for name in X.select_dtypes("datetime"):
        dates = X[name].dt
        X[f"{name}_weekday"], X[f"{name}_hour"] = dates.day_of_week, dates.hour
        X[name] = (X[name] - pd.Timestamp("1970")).dt.days
    return X.astype(dict.fromkeys(X.select_dtypes(bool), float))


def typed(train, test):
    """Return both sides as the owner of all rows would prepare them."""
    strings = train.X.select_dtypes(exclude=["number", "bool"]).columns
    dates = [name for name in strings if "date" in name]
    levels = {name: sorted(train.X[name].dropna().unique()) for name in strings.difference(dates)}

    def prepared(X):
        known = {n: pd.Categorical(X[n].where(X[n].isin(v)), v) for n, v in levels.items()}
        return dates_as_numbers(X.assign(**known, **{n: pd.to_datetime(X[n]) for n in dates}))

    return (side._replace(X=prepared(side.X)) for side in (train, test))


def lightgbm(stream, seed):
    return (LGBMClassifier if stream.has_classes else LGBMRegressor)(random_state=seed, verbose=-1)


def encoded(last, *for_numbers):
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=50, sparse_output=False)
    numbers = make_pipeline(SimpleImputer(add_indicator=True), *for_numbers)
    categories = make_column_selector(dtype_include="category")
    columns = make_column_transformer((one_hot, categories), remainder=numbers)
    return make_pipeline(FunctionTransformer(dates_as_numbers), columns, last)


def forest(stream, seed):
    kind = RandomForestClassifier if stream.has_classes else RandomForestRegressor
    features = "sqrt" if stream.has_classes else 0.33
    return encoded(kind(min_samples_leaf=3, max_features=features, random_state=seed, n_jobs=-1))


def linear(stream, seed):
    last = LogisticRegression(max_iter=1000) if stream.has_classes else Ridge()
    return encoded(last, StandardScaler())


def catboost(stream, seed):
    library = import_module("catboost")
    kind = library.CatBoostClassifier if stream.has_classes else library.CatBoostRegressor
    return kind(iterations=500, random_seed=seed, verbose=0, allow_writing_files=False)


def xgboost(stream, seed):
    library = import_module("xgboost")
    kind = library.XGBClassifier if stream.has_classes else library.XGBRegressor
    return kind(enable_categorical=True, random_state=seed)


def catboost_on_all_rows(train, test, seed):
    strings = list(train.X.select_dtypes("category"))
    train, test = (
        side._replace(X=side.X.assign(**{name: side.X[name].cat.codes for name in strings}))
        for side in (train, test)
    )
    return score(catboost(train, seed).fit(train.X, train.y, cat_features=strings), test)


def file_size(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        save(model, path := Path(folder, "model.skcl"), **options)
        return path.stat().st_size


def default(train, test, seed):
    start = perf_counter()
    model = month_by_month(continual(train, seed), train)
    seconds, (all_rows, held_out) = perf_counter() - start, typed(train, test)
    start = perf_counter()
    for last in range(10):
        so_far = all_rows.take(np.flatnonzero(all_rows.task <= last))
        peer = lightgbm(train, seed).fit(so_far.X, so_far.y)
    row = {"ours": score(model, test), "lightgbm": score(peer, held_out)}
    row |= {"seconds": seconds, "its seconds": perf_counter() - start, "MB": file_size(model) / 1e6}
    row["MB to serve"] = file_size(model, predict_only=True) / 1e6
    if train.has_classes:
        chances = model.predict_proba(test.X)[:, 1], peer.predict_proba(held_out.X)[:, 1]
        row["mean over rate"] = chances[0].mean() / np.mean(test.y == model.classes_[1])
        row["log loss over its"] = log_loss(test.y, chances[0]) / log_loss(test.y, chances[1])
    else:
        low, high = model.predict_interval(test.X).T
        row["% within 90%"] = 100 * np.mean((low <= test.y) & (test.y <= high))
    if find_spec("catboost"):
        row["catboost"] = catboost_on_all_rows(all_rows, held_out, seed)
    return row | {"over lightgbm": row["ours"] - row["lightgbm"]}


def estimators(train, test, seed):
    """Each on the stand-ins, less itself on all rows."""
    (all_rows, held_out), row = typed(train, test), {}
    for make in lightgbm, forest, linear:
        # One fit on all tasks gives the model that a call for each would.
        ours = continual(train, seed, make(train, seed)).fit(train.X, train.y, task_id=train.task)
        peer = make(train, seed).fit(all_rows.X, all_rows.y)
        row[make.__name__] = score(ours, test) - score(peer, held_out)
    return row


def libraries(train, test, seed):
    """The same for XGBoost and CatBoost. XGBoost's peer needs its classes numbered."""
    (all_rows, held_out), row = typed(train, test), {}
    y = np.unique(train.y, return_inverse=True)[1] if train.has_classes else train.y
    peers = {
        xgboost: score(xgboost(train, seed).fit(all_rows.X, y), held_out),
        catboost: catboost_on_all_rows(all_rows, held_out, seed),
    }
    for make, on_all_rows in peers.items():
        ours = continual(train, seed, make(train, seed)).fit(train.X, train.y, task_id=train.task)
        row[make.__name__] = score(ours, test) - on_all_rows
    return row


def ridge(train, test, seed):
    start = perf_counter()
    model = month_by_month(ridge_for(train, seed), train)
    return {
        "seconds": perf_counter() - start,
        "score": score(model, test),
        "MB": file_size(model) / 1e6,
    }


PARTS = {part.__name__: part for part in (default, estimators, libraries, ridge)}


def parse_arguments(description, parts):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", required=True, help="a folder with business/NAME.csv.gz")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--streams", nargs="+", choices=streams.BUSINESS, default=streams.BUSINESS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--validation",
        action="store_true",
        help="score on a quarter of the training rows: use this to choose settings",
    )
    return parser.parse_args()


def run(args, parts, digits=2):
    for name in args.parts:
        rows = {}
        for stream in args.streams:
            runs = [parts[name](*sides(args, stream), seed) for seed in args.seeds]
            if runs[0] is not None:  # or the part is not for this kind of stream
                rows[stream] = pd.DataFrame(runs).mean()
                print(stream, rows[stream].round(digits).to_dict(), file=sys.stderr, flush=True)
        table = pd.DataFrame(rows).T
        table.loc["mean"] = table.mean()
        print(f"{name}\n{table.round(digits).to_string()}\n", flush=True)


if __name__ == "__main__":
    run(parse_arguments(__doc__, PARTS), PARTS)
