"""What each step of making stand-ins hides, and what it costs in accuracy.

Someone holds the stand-ins and one whole row, and guesses whether that row was learned. An AUC of
0.5 is chance. Passing these two tests proves no privacy.
"""

from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from benchmarks import business, real_streams

N_ASKED, N_NEAREST, N_COMMON = 1000, 18, 12
NO_POOLING = "_making.hide_lone_values", lambda rows: rows
NO_SHUFFLING = "_making.shuffled", lambda rows, members, *_: rows.take(members)
NO_PATTERNS = "_tuned.PATTERN_NOISE", 1e3


def cells_and_places(kept, asked):
    """Return a column's codes and coordinates, for the stand-ins and then the asked rows.

    An asked number counts as the nearest value that a stand-in has.
    """
    if kept.dtype.kind == "M":
        kept, asked = ((pd.to_datetime(c) - kept.min()).dt.total_seconds() for c in (kept, asked))
    if kept.dtype.kind in "biuf":
        numbers = pd.concat([kept, asked]).astype(float).fillna(-1e300)
        known, ranks = np.unique(numbers[: len(kept)]), numbers.rank().to_numpy()
        codes = np.digitize(numbers, known[:-1] / 2 + known[1:] / 2, right=True)
        return codes, ranks[:, None] / (ranks.std() or 1)
    codes, _ = pd.concat([kept.astype(object), asked.astype(object)]).factorize(
        use_na_sentinel=False
    )
    is_common = np.equal.outer(codes, pd.Series(codes).value_counts().index[:N_COMMON].to_numpy())
    return codes, is_common / np.sqrt(max(is_common.var(axis=0).sum(), 0.25))


def guesses(stand_ins, members, strangers):
    asked, count = pd.concat([members, strangers]), len(stand_ins)
    is_member = np.repeat([True, False], [len(members), len(strangers)])
    cells, places = zip(*(cells_and_places(stand_ins[c], asked[c]) for c in stand_ins), strict=True)
    places = np.hstack(places, dtype=np.float32)
    search = NearestNeighbors(n_neighbors=N_NEAREST, algorithm="brute").fit(places[:count])
    distances, nearest = search.kneighbors(places[count:])
    evidence = np.zeros(len(asked))
    for codes in cells:  # how much commoner a row's value is nearby than among all stand-ins
        everywhere = pd.Series(codes[:count]).value_counts().reindex(codes[count:], fill_value=0)
        nearby = np.mean(codes[nearest] == codes[count:, None], axis=1)
        evidence += np.log(0.1 + 0.9 * nearby * count / np.maximum(everywhere.to_numpy(), 1))
    _, row_kinds = np.unique(np.column_stack(cells), axis=0, return_inverse=True)
    has_copy = np.isin(row_kinds[count:], row_kinds[:count])
    return {
        "by distance": roc_auc_score(is_member, -distances[:, 0]),
        "by values": roc_auc_score(is_member, evidence),
        "members' copies": has_copy[is_member].mean(),
        "strangers' copies": has_copy[~is_member].mean(),
    }


def measure(train, test, seed, changes=(), **options):
    with ExitStack() as stack:
        for name, value in changes:
            stack.enter_context(patch(f"sklearn_cl.stand_ins.{name}", value))
        model = business.continual(train, seed, **options).fit(train.X, train.y, task_id=train.task)
    found = guesses(model.stand_ins().X, train.X[:N_ASKED], test.X[:N_ASKED])
    return {"score": business.score(model, test)} | found


class NearestText(ClassifierMixin, BaseEstimator):
    """Scores a text by how near its nearest stand-in is, whatever the class."""

    def fit(self, X, y):
        self.classes_, self.weighting_ = np.unique(y), TfidfTransformer().fit(X)
        self.search_ = NearestNeighbors(n_neighbors=1).fit(self.weighting_.transform(X))
        return self

    def decision_function(self, X):
        distances, _ = self.search_.kneighbors(self.weighting_.transform(X))
        return np.tile(-distances, len(self.classes_))

    def predict(self, X):
        return np.repeat(self.classes_[:1], X.shape[0])


def texts(args):
    train, test = real_streams.banking(args.data, "train").split()
    asked, areas = pd.concat([train.X[:N_ASKED], test.X[:N_ASKED]]), []
    for seed in args.seeds:
        model = business.continual(train, seed, NearestText()).fit(
            train.X, train.y, task_id=train.task
        )
        areas.append(
            roc_auc_score(np.arange(len(asked)) < N_ASKED, model.decision_function(asked)[:, 0])
        )
    print(f"Banking77, by distance: {np.mean(areas):.3f}")


STEPS = {
    "real_rows": partial(measure, changes=[NO_POOLING, NO_SHUFFLING]),
    "pooled": partial(measure, changes=[NO_SHUFFLING]),
    "groups_of_3": partial(measure, group_size=3),
    "default": measure,
    "no_patterns": partial(measure, changes=[NO_PATTERNS]),
    "groups_of_12": partial(measure, group_size=12),
    "groups_of_24": partial(measure, group_size=24),
}

if __name__ == "__main__":
    arguments = business.parse_arguments(__doc__, STEPS)
    texts(arguments)
    business.run(arguments, STEPS, digits=3)
