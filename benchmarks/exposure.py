"""What each kind of model gives away, by ``sklearn_cl.metrics.exposure``.

An AUC of 0.5 is chance, and so is finding 1% of the learned rows. Passing proves no privacy. The
part "embeddings" needs sentence-transformers and downloads a model.
"""

from functools import partial

import pandas as pd
from joblib import Memory
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags

from benchmarks import business, real_data, real_streams
from benchmarks.real_peers import ridge_for
from sklearn_cl import ContinualMLPClassifier, ContinualMLPRegressor
from sklearn_cl.metrics import exposure


class InCalls(BaseEstimator):
    """Hands the rows to a model a few at a time, and lets the test see that model."""

    def __init__(self, model, n_rows):
        self.model, self.n_rows = model, n_rows

    def fit(self, X, y):
        model = clone(self.model)
        for start in range(0, len(y), self.n_rows):
            model.partial_fit(X[start : start + self.n_rows], y[start : start + self.n_rows])
        return model.refit()

    def __sklearn_tags__(self):
        return get_tags(self.model)


def measured(model, stream, seed, n_rows=1000):
    result = exposure(model, stream.X, stream.y, n_rows=n_rows, random_state=seed)
    return {
        "AUC": result.auc,
        "% found": 100 * result.found,
        "LightGBM's AUC": result.lightgbm_auc,
        "LightGBM's % found": 100 * result.lightgbm_found,
    }


def one_call(train, test, seed, n_rows=1000, **options):
    return measured(business.continual(train, seed, **options), train, seed, n_rows)


def small_calls(train, test, seed, n_rows):
    return measured(InCalls(business.continual(train, seed), 32), train, seed, n_rows)


def ridge(train, test, seed):
    return measured(ridge_for(train, seed), train, seed)


def net(train, test, seed):
    kind = ContinualMLPClassifier if train.has_classes else ContinualMLPRegressor
    return measured(kind(random_state=seed), train, seed)


ON_TABLES = {
    "default": one_call,
    "task_of_200": partial(one_call, n_rows=200),
    "groups_of_8": partial(one_call, group_size=8),
    "groups_of_32": partial(one_call, group_size=32),
    # All of the first are still copies, and all but the last call of the second have been drawn.
    "copies": partial(small_calls, n_rows=256),
    "copies_drawn": partial(small_calls, n_rows=1056),
    "ridge": ridge,
    "net": net,
}


def banking(args, part):
    """The first task of Banking77, which has seven intents."""
    task = real_streams.banking(args.data, "train").tasks()[0]
    if part == "embeddings":
        embed = Memory("build/real_data", verbose=0).cache(real_data.embed)
        task = task._replace(X=pd.DataFrame(embed(task.X.tolist())))
    runs = pd.DataFrame([one_call(task, None, seed) for seed in args.seeds])
    print(f"{part}\n{runs.mean().round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    arguments = business.parse_arguments(__doc__, [*ON_TABLES, "texts", "embeddings"])
    for name in (name for name in arguments.parts if name not in ON_TABLES):
        banking(arguments, name)
    arguments.parts = [name for name in arguments.parts if name in ON_TABLES]
    business.run(arguments, ON_TABLES, digits=3)
