"""A test of membership: how well the rows that a model has learned can be told from strangers.

The rows are cut into three parts, and a clone learns each. In turn, one clone is examined, the next
part supplies the strangers, and the third clone shows what a model that never saw a row makes of
it. Each row so gives *clues* twice, as a member and as a stranger, and a judge learns from the
other rows' clues to tell which is which.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import logit
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_consistent_length

from .._compose import Chain, TaskSequence
from .._core.checks import check_targets_present, draw_seed
from .._core.labels import read_labels
from .._core.rows import take_rows, together, with_small_indices
from .._core.tables import as_table, column_names
from .._typing import Array, Seed, Table
from ..reading import Schema, TypedTable, read_choices, stacked
from ..stand_ins import StandInEstimator, default_lightgbm, typed_query, typed_stand_ins

_FALSE_ALARMS = 0.01
# A part has enough strangers for one false alarm. The most is a budget, as all pairs are compared.
_ROWS_OF_PART = (100, 3000)
# The numbers of nearest stand-ins among which a row's cells are sought, from about one group on.
_NEAREST = (1, 6, 20, 60)
_JUDGES_FOLDS = 3


@dataclass(frozen=True)
class Exposure:
    """What ``exposure`` has found."""

    auc: float
    found: float
    lightgbm_auc: float
    lightgbm_found: float
    n_rows: int


def exposure(
    estimator: Any, X: Table, y: Any, *, n_rows: int = 1000, random_state: Seed = None
) -> Exposure:
    """Measure how well the rows that an estimator learns can be told from other rows of the table.

    This plays someone who holds the fitted model, one whole row with its target, and other rows of
    the same kind, and guesses whether that row was learned. They use the model's predictions, and
    its ``novelty_score`` and stand-ins if it has them. A cleverer test may find more, so a low
    figure proves no privacy.

    Parameters
    ----------
    estimator : estimator
        A classifier or regressor, also in a Pipeline or a ``TaskSequence``. It is left as it is,
        and three clones learn ``n_rows`` rows each, as one task.
    X : data frame, array-like, sparse matrix or sequence of str
        The rows, at least 300.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        Their targets.
    n_rows : int, default=1000
        The size of the task, from 100 to 3000. It is a third of the rows if that is less. Smaller
        tasks give away more, so pass the size of your smallest.
    random_state : int, RandomState instance or None, default=None
        Chooses the rows and seeds the test.

    Returns
    -------
    exposure : Exposure
        ``auc`` is the chance that a learned row looks more familiar than a stranger, where 0.5 is
        no sign at all. ``found`` is the share of learned rows that are recognised while 1% of the
        strangers are wrongly accused, so 0.01 is no sign at all. ``lightgbm_auc`` and
        ``lightgbm_found`` are the same for the predictions of a default LightGBM on the same rows.
        ``n_rows`` is the size that the task had.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn_cl.metrics import exposure
    >>> X, y = make_classification(600, flip_y=0.5, random_state=0)
    >>> result = exposure(KNeighborsClassifier(weights="distance"), X, y, random_state=0)
    >>> result.n_rows, result.auc > 0.9
    (200, True)
    """
    X, y = together(X, y)
    X, (least, most) = as_table(X), _ROWS_OF_PART
    check_targets_present(y)
    y = y if hasattr(y, "shape") else np.asarray(y)
    check_consistent_length(X, y)
    if not isinstance(n_rows, int | np.integer) or not least <= n_rows <= most:
        raise ValueError(f"n_rows must be an integer from {least} to {most}. Got {n_rows!r}.")
    if len(y) < 3 * least:
        raise ValueError(
            f"exposure needs at least {3 * least} rows, of which it learns some and holds back "
            f"others, but X has {len(y)}. Add other rows of the same kind."
        )
    seed, n_rows = draw_seed(random_state) % 2**31, min(int(n_rows), len(y) // 3)
    chosen = np.random.default_rng(seed).permutation(len(y))[: 3 * n_rows]
    X, y, parts = take_rows(X, chosen), take_rows(y, chosen), np.arange(3 * n_rows).reshape(3, -1)

    # Each clone gives a matrix of clues, with a row for each row of all three parts.
    clones = [clone(estimator).fit(take_rows(X, part), take_rows(y, part)) for part in parts]
    truth, table = _Truth.of(y, is_classifier(clones[0])), _read(X, _chain(clones[0]).learner)[1]
    clues = [truth.clues(truth.outputs_of(model, X)) for model in clones]
    if hasattr(clones[0], "novelty_score"):
        novelties = (np.log(np.maximum(model.novelty_score(X), 1e-9)) for model in clones)
        clues = list(map(np.column_stack, zip(clues, novelties, strict=True)))
    if hasattr(_chain(clones[0]).learner, "stand_ins"):
        stores = [_Store.of(model, X, truth) for model in clones]
        clues = [np.c_[own, store.clues(seed)] for own, store in zip(clues, stores, strict=True)]
    peers = (default_lightgbm(table, truth.targets, part, seed) for part in parts)
    peer_clues = [truth.clues(outputs) for outputs in peers]
    return Exposure(*_judge(clues, parts, seed), *_judge(peer_clues, parts, seed), n_rows)


def _chain(model: Any) -> Chain:
    return Chain(model.estimator_ if isinstance(model, TaskSequence) else model)


def _read(X: Table, learner: Any) -> tuple[Schema, TypedTable]:
    is_own = isinstance(learner, StandInEstimator)
    return Schema.of(X).learn(X, read_choices(learner) if is_own else {})


class _Truth(NamedTuple):
    targets: Array
    """Each row's place in ``classes``, or a column of numbers or of booleans for each output."""
    classes: Array | None

    @classmethod
    def of(cls, y: Any, has_classes: bool) -> "_Truth":
        columns = np.asarray(y).reshape(len(y), -1)
        if has_classes and columns.shape[1] == 1:
            classes, places = np.unique(read_labels(columns[:, 0]), return_inverse=True)
            return cls(places, classes)
        return cls(columns.astype(bool if has_classes else float), None)

    def coded(self, y: Any) -> Array:
        """Return other rows' y as ``targets`` has it."""
        if self.classes is None:
            return np.reshape(y, (len(y), -1)).astype(self.targets.dtype)
        return pd.Index(self.classes).get_indexer(y)

    def outputs_of(self, model: Any, X: Table) -> Array:
        """Return values or probabilities, with a column for each output or class."""
        if self.targets.dtype.kind == "f" or not hasattr(model, "predict_proba"):
            found = self.coded(model.predict(X))
            return found if self.classes is None else np.eye(len(self.classes))[found]
        chances = model.predict_proba(X)
        if self.classes is None:
            is_listed = isinstance(chances, list)
            return np.column_stack([each[:, -1] for each in chances]) if is_listed else chances
        outputs = np.zeros((len(chances), len(self.classes)))
        outputs[:, self.coded(model.classes_)] = chances
        return outputs

    def clues(self, outputs: Array) -> Array:
        """Return two measures of each row's error, as a model errs less on rows it has learned."""
        if self.targets.dtype.kind == "f":
            errors = np.abs(outputs - self.targets) / (self.targets.std(axis=0) + 1e-300)
            return np.c_[errors.mean(axis=1), np.log(errors + 1e-4).mean(axis=1)]
        if self.classes is None:
            right = np.where(self.targets, outputs, 1 - outputs)
        else:
            right = np.take_along_axis(outputs, self.targets[:, None], axis=1)
        return np.c_[right.mean(axis=1), logit(np.clip(right, 1e-9, 1 - 1e-9)).mean(axis=1)]


class _Store(NamedTuple):
    """The rows that are asked about, and below them the stand-ins of one model."""

    table: TypedTable
    targets: Array
    """Of both, as in ``_Truth``."""
    expected: Array
    """What the model keeps of each stand-in's target, where that is more than a label."""
    truth: _Truth

    @classmethod
    def of(cls, model: Any, X: Table, truth: _Truth) -> "_Store":
        chain = _chain(model)
        for transformer in chain.transformers:
            X = as_table(transformer.transform(X))
        shown, (schema, asked) = chain.learner.stand_ins(), _read(X, chain.learner)
        # Texts, means and what the user's estimator needs are shown in other columns than X has.
        is_alike = shown.X.shape[1:] == X.shape[1:] and column_names(shown.X) == column_names(X)
        if isinstance(chain.learner, StandInEstimator) and (asked.bags or not is_alike):
            asked, kept = typed_query(chain.learner, X), typed_stand_ins(chain.learner)
        else:
            kept = schema.read(as_table(shown.X))
        targets, expected = truth.coded(shown.y), shown.get("expected")
        if truth.classes is None:
            expected = np.reshape(targets if expected is None else expected, targets.shape)
        else:
            chances, expected = expected, np.eye(len(truth.classes))[targets]
            if chances is not None:
                expected[:, truth.coded(chain.learner.classes_)] = chances
        return cls(stacked([asked, kept]), np.r_[truth.targets, targets], 1.0 * expected, truth)

    def clues(self, seed: int) -> Array:
        """Return a row of clues for each row that is asked about.

        A learned row has stand-ins that are near, that hold its cells, and that fit its y.
        """
        n_asked, targets = len(self.truth.targets), self.targets.reshape(len(self.table), -1)
        cells = np.c_[self.table.values, targets]
        is_category = np.r_[self.table.is_category, [targets.dtype.kind != "f"] * targets.shape[1]]
        places = rankdata(np.nan_to_num(cells, nan=-np.inf), axis=0) / len(cells)
        texts = [
            TfidfTransformer().fit_transform(b.matrix) for b in self.table.bags if b.matrix.nnz
        ]

        distances = np.zeros((n_asked, len(cells) - n_asked), np.float32)
        for columns, metric, length in (~is_category, "cityblock", 3), (is_category, "hamming", 1):
            if columns.any():  # two rows at random then differ by about 1 in each column
                factor = length * (columns.sum() if metric == "hamming" else 1)
                distances += factor * cdist(*np.split(places[:, columns], [n_asked]), metric)
        for text in texts:  # which counts as much as all other columns
            distances += cells.shape[1] * (1 - (text[:n_asked] @ text[n_asked:].T).toarray())
        nearest = np.argsort(distances, axis=1)[:, : max(_NEAREST)]

        clues = [
            np.log(np.take_along_axis(distances, nearest[:, :count], axis=1).mean(axis=1) + 0.01)
            for count in _NEAREST
        ]
        clues += [*_cells_nearby(places, is_category, nearest).T]
        clues += [clue for text in texts for clue in _ngrams_nearby(text, nearest).T]
        inputs = places[:, : -targets.shape[1]]
        if texts:
            inputs = with_small_indices(sparse.hstack([inputs, *texts], "csr"))
        forest = ExtraTreesRegressor(30, max_features="sqrt" if texts else 0.4, random_state=seed)
        is_single = self.expected.shape[1] == 1
        forest.fit(inputs[n_asked:], self.expected[:, 0] if is_single else self.expected)
        fitted = forest.predict(inputs[:n_asked]).reshape(n_asked, -1)
        return np.column_stack([*clues, self.truth.clues(fitted)])


def _cells_nearby(places: Array, is_category: Array, nearest: Array) -> Array:
    """Return how closely the nearest stand-ins hold each row's cells, if not all in one of them."""
    n_asked, clues = len(nearest), np.zeros((len(nearest), len(_NEAREST), 3))
    for column, is_coded in zip(places.T, is_category, strict=True):
        own, kept = np.split(column, [n_asked])
        if not is_coded:  # a number may have been rounded, so the nearest that is kept counts
            known = np.unique(kept)
            own = known[np.searchsorted((known[1:] + known[:-1]) / 2, own)]
        shares = pd.Series(kept).value_counts(normalize=True).reindex(own, fill_value=0).to_numpy()
        offsets = kept[nearest] - column[:n_asked, None]
        for turn, count in enumerate(_NEAREST):
            nearby = np.mean(kept[nearest[:, :count]] == own[:, None], axis=1)
            clues[:, turn, 0] += np.log(0.2 + nearby / (shares + 1 / len(kept)))
            if not is_coded:
                clues[:, turn, 1] += np.log(np.abs(offsets[:, :count]).min(axis=1) + 1 / len(kept))
                clues[:, turn, 2] += np.abs(offsets[:, :count].mean(axis=1))
    return clues.reshape(n_asked, -1)


def _ngrams_nearby(text: Any, nearest: Array) -> Array:
    """Return how much of each row's tf-idf vector is in one, or in three, of the nearest."""
    asked, kept, clues = text[: len(nearest)].power(2), text[len(nearest) :] != 0, []
    for count in _NEAREST:
        own = nearest[:, :count]
        marks = np.ones(own.size), own.ravel(), np.arange(0, own.size + 1, own.shape[1])
        counts = sparse.csr_array(marks, shape=(len(own), kept.shape[0])) @ kept
        clues += [np.ravel(asked.multiply(counts >= least).sum(axis=1)) for least in (1, 3)]
    return np.column_stack(clues)


def _judge(clues: Sequence[Array], parts: Array, seed: int) -> tuple[float, float]:
    """Return the AUC and the share found. ``clues`` has those of each clone, for all rows."""
    cases = []
    for turn in range(3):
        rows = np.r_[parts[turn], parts[turn - 1]]
        examined, unaware = clues[turn][rows], clues[turn - 2][rows]
        cases.append((np.c_[examined, examined - unaware], np.isin(rows, parts[turn]), rows))
    evidence, is_member, rows = map(np.concatenate, zip(*cases, strict=True))
    judges = (
        make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=500)),
        HistGradientBoostingClassifier(max_iter=60, max_leaf_nodes=8, random_state=seed),
    )
    options = {"groups": rows, "cv": GroupKFold(_JUDGES_FOLDS), "method": "decision_function"}
    scores = sum(cross_val_predict(judge, evidence, is_member, **options) for judge in judges)
    # Rows that the judges cannot tell apart are accused by lot.
    scores = scores + 1e-9 * np.random.default_rng(seed).random(len(rows))
    threshold = np.quantile(scores[~is_member], 1 - _FALSE_ALARMS)
    return float(roc_auc_score(is_member, scores)), float(np.mean(scores[is_member] > threshold))
