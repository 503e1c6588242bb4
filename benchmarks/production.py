"""Confidence, novelty, drift, rare classes and several labels, on the streams of real_data.py."""

import argparse
import sys
from itertools import pairwise
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

sys.path.append(str(Path(__file__).parents[1]))

from benchmarks import real_streams as streams
from benchmarks.real_data import embed
from benchmarks.real_peers import task_by_task
from sklearn_cl import ContinualClassifier, ContinualRegressor

VALUES = ["diamonds", "concrete", "ames", "friedman"]
CLASSES = [name for name in streams.ELEVEN if name not in VALUES]


def learned(stream, seed, call_rows=None, **options):
    estimator = ContinualClassifier if stream.has_classes else ContinualRegressor
    return task_by_task(estimator(random_state=seed, **options), stream, call_rows)[0]


def calibration_error(confidence, is_right):
    """In points, over 15 bins of equal width."""
    bins = np.minimum((15 * confidence).astype(int), 14)
    return 100 * np.abs(np.bincount(bins, is_right - confidence)).sum() / len(bins)


def show_calibration(name, train, test, seed, call_rows=None):
    start = perf_counter()
    model = learned(train, seed, call_rows)
    seconds, rng = perf_counter() - start, np.random.default_rng(0)
    confidence, is_right = model.predict_proba(test.X).max(axis=1), model.predict(test.X) == test.y
    draws = rng.random((200, len(confidence))) < confidence
    floor = np.mean([calibration_error(confidence, each) for each in draws])
    print(
        f"{name}: accuracy {100 * is_right.mean():.2f} in {seconds:.1f} s, calibration error "
        f"{calibration_error(confidence, is_right):.2f}, and {floor:.2f} if perfectly calibrated"
    )
    return model


def show_alarms(name, model, test):
    """Each batch is drawn from the test rows, which come from all tasks."""
    rng = np.random.default_rng(0)
    batches = (test.take(rng.permutation(len(test.y))[:50]) for _ in range(200))
    reports = pd.DataFrame(vars(model.drift_report(batch.X, batch.y)) for batch in batches)
    shift, ratio = reports[["input_shift", "error_ratio"]].mean()
    print(f"{name}: {reports['drifted'].sum()} alarms in 200; shift {shift:.2f}, error {ratio:.2f}")


def calibration(args):
    for name in CLASSES:
        train, test = streams.table_stream(args.data, name).split()
        model = show_calibration(name, train, test, args.seed)
        if name in {"hpc", "spam"}:
            show_alarms(name, model, test)
        if name in {"vowel", "hpc", "spam"}:
            by_class = train._replace(task=streams.in_order(train.y))
            show_calibration(f"{name}, a class at a time", by_class, test, args.seed)


def intents(name, train, test, peer, seed):
    show_calibration(name, train, test, seed)
    unknown = np.random.default_rng(0).permutation(np.unique(train.y))[:17]
    train, is_unknown = (
        train.take(np.flatnonzero(~np.isin(train.y, unknown))),
        np.isin(test.y, unknown),
    )
    ours = roc_auc_score(is_unknown, learned(train, seed).novelty_score(test.X))
    top = peer.fit(train.X, train.y).predict_proba(test.X).max(axis=1)
    print(
        f"{name}: novelty AUC {ours:.4f}, logistic regression {roc_auc_score(is_unknown, -top):.4f}"
    )


def text(args):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    peer = make_pipeline(make_union(words, characters), LogisticRegression(C=30, max_iter=1000))
    sides = (streams.banking(args.data, part) for part in ("train", "test"))
    intents("banking77", *sides, peer, args.seed)


def embeddings(args):
    cached = Memory(args.out, verbose=0).cache(embed)
    sides = (streams.banking(args.data, part) for part in ("train", "test"))
    sides = (side._replace(X=pd.DataFrame(cached(side.X.tolist()))) for side in sides)
    intents("embeddings", *sides, LogisticRegression(C=30, max_iter=1000), args.seed)


def covered(model, rows):
    low, high = model.predict_interval(rows.X).T
    return (low <= rows.y) & (rows.y <= high)


def intervals(args):
    hits = []
    for name in VALUES:
        train, test = streams.table_stream(args.data, name).split()
        model = learned(train, args.seed)
        hits.append(covered(model, test))
        print(f"{name}: 90% intervals cover {100 * hits[-1].mean():.1f}%")
        if name in {"diamonds", "ames"}:
            show_alarms(name, model, test)
    print(f"all four: {100 * np.concatenate(hits).mean():.1f}%")


def small_calls(args):
    """The same streams, 32 rows at a time."""
    for name in "spam", "hpc":
        train, test = streams.table_stream(args.data, name).split()
        show_alarms(name, show_calibration(name, train, test, args.seed, call_rows=32), test)
    for name in "concrete", "friedman":
        train, test = streams.table_stream(args.data, name).split()
        model = learned(train, args.seed, call_rows=32)
        share, score = covered(model, test).mean(), model.score(test.X, test.y)
        print(f"{name}: R² {100 * score:.1f}, 90% intervals cover {100 * share:.1f}%")


def flights(args):
    """Each month is predicted before it is learned, on 4,000 of its rows."""
    model, shares, seconds = ContinualRegressor(random_state=args.seed), [], 0
    for place, (month, following) in enumerate(pairwise(streams.flights(args.data).tasks())):
        start = perf_counter()
        model.partial_fit(month.X, month.y, place)
        seconds += perf_counter() - start
        sample = np.random.default_rng(0).permutation(len(following.y))[:4000]
        shares.append(100 * covered(model, following.take(sample)).mean())
    print(f"flights: {np.mean(shares):.1f}% in {seconds:.0f} s; by month", *np.round(shares, 1))


def balanced(args):
    stream, scores = streams.table_stream(args.data, "shuttle"), []
    for split in range(5):
        rows = train_test_split(np.arange(len(stream.y)), random_state=split, stratify=stream.y)
        train, test = map(stream.take, rows)
        model = learned(train, args.seed, class_weight="balanced")
        scores.append(balanced_accuracy_score(test.y, model.predict(test.X)))
    print(f"shuttle: balanced accuracy {np.mean(scores):.3f}; by split", *np.round(scores, 3))


def multilabel(args):
    table, scores = streams.read(args.data, "tables/music"), []
    for split in range(5):
        X, X_test, y, y_test = train_test_split(
            table.iloc[:, 6:], table.iloc[:, :6], random_state=split
        )
        ours = ContinualClassifier(random_state=args.seed)
        ours.fit(X, y, task_id=np.arange(len(y)) * 5 // len(y))
        logistic = OneVsRestClassifier(LogisticRegression(solver="newton-cholesky"))
        peers = (
            each.fit(X, y) for each in (logistic, make_pipeline(StandardScaler(), clone(logistic)))
        )
        scores.append(
            [f1_score(y_test, m.predict(X_test), average="micro") for m in (ours, *peers)]
        )
    print(
        "music, micro-F1 of ours, logistic, and scaled logistic:", *np.mean(scores, axis=0).round(3)
    )


PARTS = {
    f.__name__: f
    for f in (calibration, text, embeddings, intervals, small_calls, flights, balanced, multilabel)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with tables/ and text/, of gzipped CSV files")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="build/real_data", help="where to cache the embeddings")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
