"""Asking a model about rows: their ids' means, its earlier stages, its noise and its reasons."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._core.classifier import margins
from .._typing import Array, Table
from ..reading import FRAME, SPARSE, TEXT, TypedTable
from ._rows import MeanColumn
from ._state import StandInState, check_has_stand_ins, once_per_state
from .keeping import ColumnMeans, Store, look_up_means, total_by_column
from .learning import Model, Presentation, presentation_for, titles_of_means
from .monitoring import FoldBias, Monitor, Noise, Served, contributions

_ONE_WHOLE = "A wide sparse matrix is read as one whole, and not column by column."


def add_id_means(state: StandInState, table: TypedTable, model: Model) -> TypedTable:
    """Add the running means of the rows' ids, as the state's model or an earlier stage had them."""
    if not MeanColumn.among(model.header):
        return table
    means = current_means(state)
    if model.n_tasks is not None:
        earlier = [t for t in state.store.sums.tallies if state.periods[t.period] < model.n_tasks]
        means = total_by_column(earlier, state.decay)
    return model.with_means(table, look_up_means(table, means))


@once_per_state
def fit_stages(state: StandInState) -> tuple[Model, ...]:
    """Return for each task the model of a refit on the tasks up to it."""
    check_has_stand_ins(state, "each stage")
    # Thinning may have left the first tasks no stand-ins.
    first = min(state.periods[period] for b in state.store.batches for period in b.period.distinct)
    models, choice = [], None
    for position in range(len(state.tasks) - 1):
        is_wanted = np.array(state.periods) <= max(position, first)
        batches = state.store.of_periods(is_wanted)
        model, choice = state.trainer.choose_and_fit(batches, is_wanted, choice)
        models.append(replace(model, n_tasks=max(position, first) + 1))
    return (*models, state.model)


def tables_by_stage(state: StandInState, table: TypedTable) -> Iterator[tuple[Model, TypedTable]]:
    """Pair the model after each task with the table as that model takes it."""
    return ((model, add_id_means(state, table, model)) for model in fit_stages(state))


@once_per_state
def current_means(state: StandInState) -> tuple[ColumnMeans, ...]:
    tallies = state.store.sums.tallies
    return state.served.means if state.served else total_by_column(tallies, state.decay)


# Rows of ``stand_ins().X``, which a model takes back as it has shown them


@once_per_state
def presentation_of(state: StandInState) -> Presentation | None:
    """Return how ``stand_ins`` shows rows. A file for serving knows only its estimator's way."""
    fitted = getattr(state.model.learner, "presentation", None)
    # The calls that wait for a refit may have brought categories and columns.
    if state.served is not None or (fitted is not None and not state.n_unfitted):
        return fitted
    return presentation_for(state.template, state.schema, state.training_set().rows.table)


def read_shown_rows(state: StandInState, X: Table) -> TypedTable | None:
    """Read X if it is shown stand-ins that lack the user's own columns, and else return None."""
    schema, header = state.schema, state.model.header
    if state.template is None and not header.bags:  # which gets the user's columns and the means
        return None
    if isinstance(X, pd.DataFrame):
        own = {column.key for column in schema.columns}
        given = set(map(str, X.columns)) - set(titles_of_means(schema, header).values())
        is_other = schema.container == FRAME and not schema.names_of(TEXT) <= given <= own
    else:
        is_matrix = sparse.issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
        is_other = is_matrix and schema.container != SPARSE and X.shape[1] != len(schema.columns)
    presentation = presentation_of(state) if is_other else None
    return None if presentation is None else presentation.read_back(X)


def split_off_means(state: StandInState, X: Table) -> tuple[Table, dict[str, Array]]:
    """Return X without any columns of means, and those. Stand-ins have no ids to look up."""
    titles, width = titles_of_means(state.schema, state.model.header), len(state.schema.columns)
    if titles and isinstance(X, pd.DataFrame):
        given = {mean.name: title for mean, title in titles.items() if title in X}
        means = {name: X[title].to_numpy(float) for name, title in given.items()}
        return X.drop(columns=list(given.values())) if given else X, means
    if titles and isinstance(X, np.ndarray) and X.shape[1:] == (width + len(titles),):
        columns = zip(titles, X[:, width:].astype(float).T, strict=True)
        return X[:, :width], {mean.name: column for mean, column in columns}
    return X, {}


# What is worked out from the stand-ins, or beforehand for a file that has none


@once_per_state
def monitor_of(state: StandInState) -> Monitor:
    check_has_stand_ins(state, "this")
    choice = state.last_choice.choice if state.last_choice else None
    data = state.training_set().ready_to_fit()
    # While a refit is put off, the model does not know the latest columns and categories.
    data = replace(data, rows=replace(data.rows, table=data.rows.table.aligned(state.model.header)))
    fold_bias = state.shuffled or FoldBias()
    return Monitor(data, state.trainer, choice, state.model, state.records, fold_bias)


def noise_of(state: StandInState) -> Noise:
    return state.served.noise if state.served and state.served.noise else monitor_of(state).noise


def importances_of(state: StandInState) -> Array:
    if state.schema.container == SPARSE:
        raise AttributeError(f"It has no feature_importances_. {_ONE_WHOLE}")
    importances: Any = state.served.importances if state.served else monitor_of(state).importances
    return _by_users_column(state, importances)


def explain_rows(state: StandInState, table: TypedTable) -> Array:
    """Return contributions of shape (rows, outputs, the user's columns and then the baseline)."""
    if state.schema.container == SPARSE:
        raise ValueError(f"explain needs a frame, an array or texts. {_ONE_WHOLE}")

    def background() -> TypedTable:
        check_has_stand_ins(state, "explain, with any estimator but the default or LightGBM,")
        return monitor_of(state).background()

    labels, model = state.labels, state.model
    parts = contributions(model, table, labels.classes if labels else None, background)
    if labels is None:
        outputs = model.raw_outputs(table)
    else:
        outputs = margins(model.scores(table, labels.classes), labels.is_multilabel)
        parts = np.diff(parts, axis=1) if outputs.ndim == 1 else parts
    baseline = outputs.reshape(len(table), -1) - parts.sum(axis=2)
    return np.dstack([_by_users_column(state, parts), baseline])


def _by_users_column(state: StandInState, values: Array) -> Array:
    """Turn the last axis from the model's columns to the user's, each with its means added."""
    header = state.model.header
    places = {column.key: place for place, column in enumerate(state.schema.columns)}
    result = np.zeros((*values.shape[:-1], len(places)))
    for turn, name in enumerate(header.all_names):
        mean = MeanColumn.named(name)
        result[..., places[mean.column if mean else name]] += values[..., turn]
    return result


def strip_for_serving(state: StandInState) -> StandInState:
    """Work out what predictions need of the stand-ins, and drop those."""
    if state.served is not None:
        return state
    noise = monitor_of(state).noise if state.labels is None else None
    importances = None if state.schema.container == SPARSE else monitor_of(state).importances
    served = Served(noise, importances, current_means(state))
    return replace(state, served=served, store=Store(), last_choice=None, digests=(), arrivals=())
