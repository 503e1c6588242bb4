"""Raw tables and texts, learned task by task with no old rows, beside models refitted on all rows.

Scores are accuracy or R², times 100, and for flights the mean absolute error in minutes. The part
"embeddings" needs sentence-transformers and downloads a model. The peer "river" needs river.
"""

import argparse
import sys
import tracemalloc
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score

sys.path.append(str(Path(__file__).parents[1]))

from benchmarks import real_peers as peers
from benchmarks import real_streams as streams
from sklearn_cl import ContinualRegressor, ContinualRidge

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def report(stream, model, scores, seconds=np.nan, kept=np.nan):
    line = f"{stream:15}{model:14}{np.mean(scores):9.2f}{seconds:9.1f}{kept / 1e6:9.2f} "
    print(line.replace("nan", "   "), *(f"{score:.2f}" for score in scores), flush=True)


def compare(name, train, test, contestants, args):
    """Print a line for each contestant, and return their mean scores."""
    metric, means = accuracy_score if train.has_classes else r2_score, {}
    for label, learn in contestants.items():
        if label not in args.models or (label == "river" and not find_spec("river")):
            continue
        runs = []
        for seed in args.seeds[: 1 if label == "river" else None]:  # it takes minutes a stream
            start = perf_counter()
            if learned := learn(train, seed):
                seconds = perf_counter() - start
                runs.append((100 * metric(test.y, learned[0].predict(test.X)), seconds, learned[1]))
        if runs:
            means[label], seconds, kept = np.mean(runs, axis=0)
            report(name, label, [run[0] for run in runs], seconds, kept)
    return means


def tables(args, names=streams.ELEVEN):
    scores = {}
    for name in args.streams or names:
        train, test = streams.table_stream(args.data, name).split()
        sides = train.split() if args.validation else (train, test)
        scores[name] = compare(name, *sides, peers.ON_TABLES, args)
    print(pd.DataFrame(scores).T.mean(skipna=False).dropna().round(2).to_string(), flush=True)


def hard_tables(args):
    tables(args, streams.HARD)


def text_sides(args):
    train = streams.banking(args.data, "train")
    return train.split() if args.validation else (train, streams.banking(args.data, "test"))


def text(args):
    compare("banking77", *text_sides(args), peers.ON_TEXT, args)


def embed(texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(ENCODER).encode(texts)


def embeddings(args):
    cached = Memory(args.out, verbose=0).cache(embed)
    sides = (side._replace(X=pd.DataFrame(cached(side.X.tolist()))) for side in text_sides(args))
    compare("embeddings", *sides, peers.ON_EMBEDDINGS, args)


def flight_months(args):
    stream = streams.flights(args.data)
    return (stream.split()[1] if args.validation else stream).tasks()


def flights(args):
    """Each month is predicted before it is learned."""
    months = flight_months(args)

    def continual(model):
        for place, month in enumerate(months):
            yield model.partial_fit(month.X, month.y, place), partial(peers.size, model)

    def boosting(seed):
        for count in range(1, len(months)):
            model, kept = peers.boosting_on_flights(joined(months[:count]), seed)
            yield model, partial(int, kept)

    learners = {
        "ours": lambda seed: continual(ContinualRegressor(random_state=seed)),
        "ridge": lambda seed: continual(peers.ridge_for(months[0], seed)),
        "boosting": boosting,
    }
    for label in (each for each in learners if each in args.models):
        errors, seconds = np.zeros((2, len(args.seeds), 11))
        for run, seed in enumerate(args.seeds):
            models = learners[label](seed)
            for place, following in enumerate(months[1:]):
                start = perf_counter()
                model, size = next(models)
                seconds[run, place] = perf_counter() - start
                errors[run, place] = mean_absolute_error(following.y, model.predict(following.X))
        report("flights", label, errors.mean(axis=1), seconds.sum(axis=1).mean(), size())
        print("  errors, February to December:", *errors.mean(axis=0).round(1))
        print("  seconds, January to November:", *seconds.mean(axis=0).round(1), flush=True)


def joined(months):
    X, y = pd.concat([each.X for each in months]), np.concatenate([each.y for each in months])
    return streams.Stream(X, y, None, False)


def late_column(args):
    """The ridge's error in December, if dep_delay first comes in July."""
    *months, december = flight_months(args)
    for label, first in ("since January", 0), ("since July", 6):
        errors = []
        for seed in args.seeds:
            model = peers.ridge_for(december, seed)
            for place, month in list(enumerate(months))[first:]:
                model.partial_fit(month.X.drop(columns=["dep_delay"] * (place < 6)), month.y, place)
            errors.append(mean_absolute_error(december.y, model.predict(december.X)))
        report("late column", label, errors)


def scale(args):
    """One call of the ridge on a generated frame with distinct ids, then ten times the size."""
    rng = np.random.default_rng(0)
    for n_rows, n_columns in (10_000, 50), (100_000, 50), (10_000, 500), (10_000, 5000):
        X = pd.DataFrame(rng.normal(size=(n_rows, n_columns - 1))).add_prefix("x")
        X = pd.concat([X, pd.Series(np.arange(n_rows), name="id").map("row {}".format)], axis=1)
        tracemalloc.start()
        start = perf_counter()
        model = ContinualRidge(features="auto", alpha="auto", random_state=0)
        model.partial_fit(X, X["x0"] * X["x1"])
        seconds, peak = perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{n_rows:,} rows, {n_columns:,} columns: {seconds:.1f} s, {peak / 1e6:.0f} MB at the "
            f"peak beside X, {peers.size(model) / 1e6:.1f} MB kept",
            flush=True,
        )


PARTS = {
    f.__name__: f for f in (tables, hard_tables, text, embeddings, flights, late_column, scale)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with tables/ and text/, of gzipped CSV files")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--streams", nargs="+", choices=streams.ELEVEN + streams.HARD)
    every_model = sorted({*peers.ON_TABLES, *peers.ON_TEXT, *peers.ON_EMBEDDINGS})
    parser.add_argument("--models", nargs="+", choices=every_model, default=every_model)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument(
        "--validation",
        action="store_true",
        help="score on a quarter of the training rows, or run on a quarter of the flights: use "
        "this to choose settings",
    )
    parser.add_argument("--out", default="build/real_data", help="where to cache the embeddings")
    args = parser.parse_args()
    print(f"{'stream':15}{'model':13}{'score':>10}{'seconds':>9}{'kept, MB':>9}  by seed")
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
