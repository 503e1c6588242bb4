"""What the two estimators share of their docstrings and their view in a notebook."""

from functools import partial
from html import escape
from typing import Any

import pandas as pd

from .._core import docstrings

stand_in_docs = docstrings.shared_docs(
    estimator="""
    estimator : estimator, default=None
        What is cloned and refitted on the stand-ins, such as LightGBM, a forest or a Pipeline. It
        must be unfitted. Where its ``random_state`` is None, it is seeded from this model's. None
        is a blend of boosted trees, a linear model and a small net, which needs no tuning.
    categorical_columns : list of str or int, default=None
        Columns to read as categories though they hold numbers, such as postcodes. Here and below,
        a name may be that of a column that is yet to come, and an integer is a position.
    text_columns : list of str or int, default=None
        Columns to read as free text, however short their cells are.
    id_columns : list of str or int, default=None
        Columns of customers, shops and the like, whose values are never kept. The estimator gets
        the running means of y for each value instead. A column of hundreds of categories, or of
        e-mail addresses, UUIDs, or phone, card or account numbers, need not be listed. A name must
        be that of a column which has come. The list may grow.
    ignore_columns : list of str or int, default=None
        Columns to leave out. Nothing of them is kept. If the list grows, the next ``refit`` or call
        erases what has been kept of the new ones.
    monotonic_cst : dict or array-like of int, default=None
        1 for a column with which the prediction never falls, and -1 for one with which it never
        rises, by name or for each column. A classifier must have two classes, and it holds for the
        second one's probability.
    """,
    keeping="""
    decay : float in [0, 1] or "auto", default=1.0
        The factor on a task's weight for each later task, and for each later call without a task
        id. 1 remembers everything. "auto" takes the one under which the earlier tasks best predict
        each of the last three. Tasks whose ids are dates, periods or ISO date strings are ordered
        by those, and others by their first arrival.
    window : int, default=None
        How many of the latest tasks to keep. Older ones are forgotten for good, and rows of a dated
        one are then refused.
    group_size : int or "auto", default="auto"
        How many neighbouring rows are summed up as one group, from which stand-ins are drawn. It is
        at least 3. "auto" is 16, up to 48 for a wide table, and 8 for texts. Larger groups show
        less of any one row, and cost accuracy. A change holds for the tasks to come.
    max_stand_ins : int, default=1000000
        Past this many, stand-ins are thinned and reweighed, those of rare classes last. A row gives
        three.
    n_jobs : int, default=None
        The number of threads. None takes as many as OpenMP and BLAS do, and -1 all cores.
    random_state : int, RandomState instance or None, default=None
        Read at the first call. None takes fresh entropy, not numpy's global state.
    verbose : int, default=0
        Whether to show progress bars.
    """,
    attributes="""
    estimator_ : estimator
        The fitted clone of ``estimator``, or a list of one for each target or label if it takes no
        more. The default learner shows its blend in ``estimator_.weights_``.
    column_kinds_ : dict
        How each column is read: as "number", "boolean", "category", "id", "date" or "text", or not
        at all, as "ignored" or so far "empty". The first values of a column decide, but categories
        may turn out to be ids.
    decay_ : float
        The decay in use.
    history_ : list of dict
        For each task: its id under "task", "n_rows", and the "score" and the "loss" that the model
        had on those rows before it learned them. These are accuracy and log loss, or R² and the
        mean squared error, rounded. They are NaN for the first call, and for calls of under 20
        rows.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share in the size of ``explain``'s contributions to the stand-ins.
    tasks_ : list
        The task ids, from the oldest to the latest.
    memory_bytes_ : int
        The size of the stand-ins and of the ids' sums, without the fitted estimator.
    n_features_in_ : int
        The number of columns met so far.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.
    """,
)

documented = partial(
    docstrings.documented,
    arguments="""
    X : data frame, array-like, sparse matrix or sequence of str
        The rows.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The labels, or for a regressor one or several targets.
    sample_weight : array-like of shape (n_samples,)
        How much each row counts in the fit. A row of weight 0 is left out. A greater weight
        does not make its values shared.
    """,
)


# What a notebook shows of a fitted model, below scikit-learn's diagram.

_MAX_ROWS = 24


def summary_html(history: list[dict[str, Any]], column_kinds: dict[Any, str]) -> str:
    tasks = pd.DataFrame(history).astype({"task": object})
    tables = {
        "Tasks, each scored before it was learned": tasks,
        "Columns": pd.DataFrame(column_kinds.items(), columns=["column", "read as"]),
    }
    # The class keeps a notebook from typesetting what stands between two dollar signs.
    return "".join(
        f"<details open class='tex2jax_ignore mathjax_ignore'><summary>{escape(title)} "
        f"({len(table)})</summary>"
        f"{table.to_html(index=False, max_rows=_MAX_ROWS, na_rep='', float_format='{:.4g}'.format)}"
        "</details>"
        for title, table in tables.items()
    )
