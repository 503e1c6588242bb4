"""The contestants on real data. Each learns a stream, and returns a model and the bytes kept."""

import pickle

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC

from sklearn_cl import (
    ContinualClassifier,
    ContinualMLPClassifier,
    ContinualMLPRegressor,
    ContinualRegressor,
    ContinualRidge,
    ContinualRidgeClassifier,
    SketchedJacobianRegressor,
    TaskSequence,
)

STRINGS = make_column_selector(dtype_exclude=["number", "bool"])


def size(*objects):
    return len(pickle.dumps(objects))


def one_hot(for_numbers):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((encoder, STRINGS), remainder=for_numbers)


def refitted(model, stream):
    """One fit on all rows. To fit again next month, it must keep them."""
    return model.fit(stream.X, stream.y), size(model, stream.X, stream.y)


def task_by_task(model, stream, call_rows=None, **options):
    for number, task in enumerate(stream.tasks()):
        step = call_rows or len(task.y)
        for start in range(0, len(task.y), step):
            rows = task.take(slice(start, start + step))
            model.partial_fit(rows.X, rows.y, number, **options)
    return model, size(model)


def with_all_classes(stream, *steps):
    options = {"classes": np.unique(stream.y)} if stream.has_classes else {}
    return task_by_task(TaskSequence(make_pipeline(*steps)), stream, **options)


def ours(stream, seed):
    model = ContinualClassifier if stream.has_classes else ContinualRegressor
    return task_by_task(model(random_state=seed), stream)


def ridge_for(stream, seed):
    model = ContinualRidgeClassifier if stream.has_classes else ContinualRidge
    return model(features="auto", alpha="auto", random_state=seed)


def ridge(stream, seed):
    return task_by_task(ridge_for(stream, seed), stream)


def net(stream, seed):
    model = ContinualMLPClassifier if stream.has_classes else ContinualMLPRegressor
    return task_by_task(model(random_state=seed), stream)


def sketched_net(stream, seed):
    if stream.has_classes:
        return None
    return task_by_task(SketchedJacobianRegressor(random_state=seed), stream)


def boosting(stream, seed):
    kind = "Classifier" if stream.has_classes else "Regressor"
    model = getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=seed)
    return refitted(make_pipeline(one_hot("passthrough"), model), stream)


def boosting_on_flights(stream, seed):
    """Aircraft are too many for one-hot columns, so this takes boosting's own categories."""
    strings = ["carrier", "tailnum", "origin", "dest"]
    encoder = OrdinalEncoder(
        max_categories=250, handle_unknown="use_encoded_value", unknown_value=np.nan
    )
    # The timestamp only repeats the columns of month, day and hour.
    columns = make_column_transformer(
        (encoder, strings), ("drop", "time_hour"), remainder="passthrough"
    )
    model = ensemble.HistGradientBoostingRegressor(
        categorical_features=[0, 1, 2, 3], random_state=seed
    )
    return refitted(make_pipeline(columns, model), stream)


def trees(stream, seed):
    kind = "Classifier" if stream.has_classes else "Regressor"
    model = getattr(ensemble, f"ExtraTrees{kind}")(random_state=seed, n_jobs=-1)
    return refitted(make_pipeline(one_hot("passthrough"), model), stream)


def sgd(stream, seed):
    model = (SGDClassifier if stream.has_classes else SGDRegressor)(random_state=seed)
    return with_all_classes(
        stream, one_hot(make_pipeline(SimpleImputer(), StandardScaler())), model
    )


def naive_bayes(stream, seed):
    if not stream.has_classes:
        return None
    numbers = make_pipeline(SimpleImputer(), MinMaxScaler(clip=True))
    return with_all_classes(stream, one_hot(numbers), MultinomialNB())


class RiverForest:
    """river's adaptive random forest, which learns one row at a time."""

    def __init__(self, stream, seed):
        from river import forest

        kind = forest.ARFClassifier if stream.has_classes else forest.ARFRegressor
        strings = STRINGS(stream.X)
        # The regressor's linear leaves take no strings.
        options = {"leaf_prediction": "mean"} if strings and not stream.has_classes else {}
        self.forest = kind(seed=seed, nominal_attributes=strings, **options)

    def partial_fit(self, X, y, task):
        for row, target in zip(self.rows(X), y, strict=True):
            self.forest.learn_one(row, target)

    def predict(self, X):
        return np.array([self.forest.predict_one(row) for row in self.rows(X)])

    @staticmethod
    def rows(X):
        return ({k: v for k, v in row.items() if pd.notna(v)} for row in X.to_dict("records"))


def river_forest(stream, seed):
    return task_by_task(RiverForest(stream, seed), stream)


def svm_on_text(stream, seed):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return refitted(
        make_pipeline(make_union(words, characters), LinearSVC(random_state=seed)), stream
    )


def hashed_words():
    return HashingVectorizer(ngram_range=(1, 2), n_features=2**18, alternate_sign=False, norm=None)


def sgd_on_text(stream, seed):
    return with_all_classes(stream, hashed_words(), SGDClassifier(random_state=seed))


def naive_bayes_on_text(stream, seed):
    return with_all_classes(stream, hashed_words(), MultinomialNB(alpha=0.01))


def logistic(stream, seed):
    return refitted(LogisticRegression(C=30, max_iter=1000), stream)


ON_TABLES = {
    "ours": ours,
    "ridge": ridge,
    "net": net,
    "sketched-net": sketched_net,
    "boosting": boosting,
    "trees": trees,
    "sgd": sgd,
    "naive-bayes": naive_bayes,
    "river": river_forest,
}
ON_TEXT = {
    "ours": ours,
    "ridge": ridge,
    "svm": svm_on_text,
    "sgd": sgd_on_text,
    "naive-bayes": naive_bayes_on_text,
}
ON_EMBEDDINGS = {"ours": ours, "ridge": ridge, "logistic": logistic}
