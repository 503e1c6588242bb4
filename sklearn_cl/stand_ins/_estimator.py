"""What the classifier and the regressor on stand-ins share: their methods, and reading X."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Bunch, Tags, check_array, check_consistent_length

from .._core.checks import check_targets_present, describe, draw_seed
from .._core.drift import DriftReport
from .._core.learner import of_targets
from .._core.rows import RemoteRows, example_of, is_dask, together
from .._core.state import fitted
from .._core.tables import as_table, column_names
from .._core.task_estimator import TaskEstimator, check_mergeable
from .._sklearn_compat import HasMethods, Interval, StrOptions
from .._typing import Array, Table
from ..reading import (
    CHOICE_CONSTRAINTS,
    ID,
    TEXTS,
    Schema,
    TypedTable,
    described_choices,
    holds_texts,
    read_choices,
)
from . import _queries
from ._docs import documented, summary_html
from ._editing import apply_column_choices, merge_states, upgrade_format_3
from ._partial_fit import encode_targets, learn_tasks, refit
from ._rows import Rows
from ._state import StandInState, check_has_stand_ins
from ._timeline import apply_window, are_dated, check_order, forget_tasks, n_expired
from .learning import Blend, Model, Settings, seeded_copy

# These have no bearing on the stand-ins that a model holds, or on what is fitted to them.
_FREE_IN_A_MERGE = {"group_size", "n_jobs", "random_state", "verbose"}


class StandInEstimator(TaskEstimator):
    """A subclass supplies its parameters, reads y, and turns a model's scores into answers."""

    _parameter_constraints = CHOICE_CONSTRAINTS | {
        "id_columns": ["array-like", str, None],
        "estimator": [HasMethods(["fit", "predict", "get_params"]), None],
        "monotonic_cst": ["array-like", dict, None],
        "decay": [Interval(Real, 0, 1, closed="both"), StrOptions({"auto"})],
        "window": [Interval(Integral, 1, None, closed="left"), None],
        "group_size": [Interval(Integral, 3, None, closed="left"), StrOptions({"auto"})],
        "max_stand_ins": [Interval(Integral, 100, None, closed="left")],
        "n_jobs": [
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
            None,
        ],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    column_kinds_ = fitted(lambda state: {each.name: each.kind for each in state.schema.columns})
    history_ = fitted(
        lambda state: [
            {"task": task, "n_rows": record.n_rows} | record.scores(state.labels is not None)
            for task, record in zip(state.tasks, state.records, strict=True)
        ]
    )
    feature_importances_ = fitted(_queries.importances_of)
    memory_bytes_ = fitted(
        lambda state: sum(each.nbytes for each in (*state.store.batches, *state.store.sums.tallies))
    )
    decay_ = fitted(lambda state: state.decay)

    @abstractmethod
    def _read_targets(self, state: StandInState, y: Any) -> tuple[StandInState, Array]:
        """Validate y, and note in the state what it is the first to show."""

    @property
    def estimator_(self) -> Any:
        now = self._as_of_now()
        learner = now._state.model.learner
        if isinstance(learner, Blend):
            return DefaultLearner(now, dict(zip(learner.names, learner.weights, strict=True)))
        return learner.estimators[0] if len(learner.estimators) == 1 else list(learner.estimators)

    @documented("self")
    def fit(self, X: Table, y: Any, *, task_id: Any = None, sample_weight: Any = None) -> Self:
        """Forget everything, make stand-ins for each task in ``task_id``, and fit on those once."""
        return self._learn_call(X, y, task_id, sample_weight, is_fit=True)

    @documented("self")
    def refit(self) -> Self:
        """Fit again on the stand-ins, under the parameters as they are now.

        After ``set_params``, this applies another ``estimator``, ``decay``, ``window``,
        ``class_weight`` or ``monotonic_cst``, with no need of the rows. It erases the columns that
        have been added to ``ignore_columns``, and the names in those added to ``id_columns``.
        """
        with self._writers_turn():
            now = self._as_of_now()
            state = now._apply_parameters(now._state)
            state.schema.check_choices(read_choices(now))
            state = refit(state)
            is_regrouped = state.settings.group_size != now._state.settings.group_size
            if is_regrouped and now._state.shuffled is None:
                warnings.warn(
                    f"group_size={now.group_size!r} holds for the tasks to come. The stand-ins "
                    "that the model has were drawn from other groups, and stay as they are.",
                    UserWarning,
                    stacklevel=2,
                )
            self._state = state
        return self

    @documented("self")
    def forget(self, task_id: Any) -> Self:
        """Drop all that is kept of a task, with the classes, names and columns that only it had.

        The learner is then chosen and fitted again. Files and copies made earlier still hold the
        task. In ``history_``, later tasks keep the scores that they got beside it, and where there
        are ids, their stand-ins keep the blurred means that it had a share in. If the task is
        learned again, it takes its old place in time.

        Parameters
        ----------
        task_id : scalar or list
            One of ``tasks_``, or several. Small tasks whose stand-ins were drawn together can be
            forgotten only together, and the error names them.
        """
        with self._writers_turn():
            now = self._as_of_now()
            check_has_stand_ins(now._state, "forget")
            self._state = refit(now._apply_parameters(forget_tasks(now._state, task_id)))
        return self

    def stand_ins(self) -> Bunch:
        """Return the made-up rows that the model keeps, as its estimator gets them.

        Returns
        -------
        stand_ins : Bunch
            ``X`` is a data frame, an array if the first call had one, or a sparse matrix of n-grams
            for texts. Its last columns hold the means of any ids and unnamed categories, such as
            "shop mean". ``expected`` has each one's expected targets, or a column of probabilities
            for each of ``classes_``, unless those would be over 50 million. ``y`` has labels, or
            targets with the task's noise, and averages to that. It is None where a class has been
            retired. ``sample_weight`` includes ``decay`` and ``class_weight``. ``task_id`` names
            each one's task. ``is_validation`` marks a random fifth, on which a search may rank
            settings. Scores on those are kinder than on real rows.
        """
        state = self._as_of_now()._state
        check_has_stand_ins(state, "stand_ins")
        data, present = state.training_set(), _queries.presentation_of(state)
        assert present is not None
        # Numbers and strings get an array of their own type, which compares and sorts as expected.
        is_plain = set(map(type, state.tasks)) in ({int}, {float}, {str})
        ids = np.array(state.tasks) if is_plain else np.fromiter(state.tasks, object)
        return Bunch(
            X=present(data.rows.table),
            **self._shown_targets(state, data.rows),
            sample_weight=data.rows.weight,
            task_id=ids[np.array(state.periods)[data.rows.period]],
            is_validation=data.is_validation.copy(),
        )

    def explain(self, X: Table) -> Any:
        """Say how much each column adds to each row's output.

        These are Shapley values, or close to them. The default learner and LightGBM work them out.
        Any other estimator is asked about some hundreds of rows for each row of X.

        Parameters
        ----------
        X : data frame, array-like or sequence of str
            The rows.

        Returns
        -------
        contributions : data frame, or ndarray of shape (n_samples, n_outputs, n_features + 1)
            One for each column, and last the baseline. A row sums to ``decision_function``, or to
            a regressor's prediction before that is kept from being negative. It is an array if
            there are several targets, several labels or over two classes.
        """
        state, table = self._read_query(X)
        parts = _queries.explain_rows(state, table)
        if parts.shape[1] > 1:
            return parts
        names = [column.name for column in state.schema.columns]
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.DataFrame(parts[:, 0], index, [*names, "baseline"])

    @documented("novelty")
    def novelty_score(self, X: Table) -> Array:
        """Score how unlike the rows learned each row is, by its distance to the nearest stand-ins.

        Choose a threshold on rows of your own, and again after the model has learned much more.
        """
        state, table = self._read_query(X)
        check_has_stand_ins(state, "novelty_score")
        return _queries.monitor_of(state).novelty(table)

    @documented("report")
    def drift_report(self, X: Table, y: Any = None) -> DriftReport:
        """Compare a batch that has not been learned with the stand-ins of all rows that have.

        It has drifted if it differs from them well beyond what the earlier tasks did from their own
        past, or if a column or a target seems to be in another unit.

        Parameters
        ----------
        X : data frame, array-like, sparse matrix or sequence of str
            The batch, of at least 10 rows.
        y : array-like, default=None
            Its targets, if they are known yet.
        """
        X, y = together(X, y)
        state, table = self._read_query(X)
        check_has_stand_ins(state, "drift_report")
        if y is None:
            return _queries.monitor_of(state).drift_report(table, None, ())

        names = column_names(y) or [getattr(y, "name", None) or "y"]
        if len(names) < (state.n_targets or 0):
            names = [f"y{place}" for place in range(state.n_targets or 0)]
        # y is read as in a call, but into a state that is thrown away and takes any label.
        check_targets_present(y)
        scratch = replace(state, labels=state.labels and replace(state.labels, is_declared=False))
        scratch, y = self._read_targets(self._with_target_names(scratch, y), y)
        y = y if scratch.labels is None else scratch.labels.respelled(y)
        check_consistent_length(table.values, y)
        _, y, classes = encode_targets(scratch, y)
        truth = Rows(table, y, classes, weight=np.empty(0), period=np.empty(0), given=())
        return _queries.monitor_of(state).drift_report(table, truth, names)

    # The steps of a call, in the order in which ``TaskEstimator._learn_call`` takes them

    def _apply_parameters(self, state: StandInState) -> StandInState:
        """Let the parameters as they are now take effect on what is kept, short of a refit."""
        check_has_stand_ins(state, "any change to it")
        self._check_parameters(state)
        settings, template = Settings.of(self), self._template(state.seed)
        is_same = settings == state.settings and describe(template) == describe(state.template)
        state = replace(state, settings=settings, template=template)
        state = upgrade_format_3(apply_column_choices(state, read_choices(self)))
        if is_same:
            return state
        check_order(state)
        kept = apply_window(state)
        if gone := [task for task in state.tasks if task not in kept.tasks]:
            warnings.warn(
                f"window={settings.window} drops the tasks {gone} for good. To try a window "
                "without that, set it on a copy.deepcopy of the model.",
                UserWarning,
                stacklevel=3,
            )
        return replace(kept, store=kept.store.thin(kept.recipe), is_refit_due=True)

    _resume = _apply_parameters  # with which each later call starts

    def _first_state(self, X: Table) -> StandInState:
        schema = Schema.of(_check_shape(example_of(X), may_be_texts=True))
        seed = draw_seed(self.random_state)
        return StandInState(
            schema=schema, settings=Settings.of(self), seed=seed, template=self._template(seed)
        )

    def _read(self, state: StandInState, X: Table, y: Any) -> tuple[StandInState, Table, Array]:
        """Validate y, and X's shape and column names. Its cells are read in ``learn_tasks``."""
        # A Dask collection is checked by made-up rows of its columns, and any other X as it is.
        state, checked = self._check_columns(state, example_of(X))
        state, y = self._read_targets(state, y)
        return state, RemoteRows(X, must_be_finite=False) if is_dask(X) else checked, y

    _learn_tasks = learn_tasks  # the story of a call, in _partial_fit.py

    # Reading X and the parameters

    def _template(self, seed: int) -> Any:
        """Return a seeded copy of the user's estimator, or None for the default learner."""
        is_default = self.estimator is None
        return None if is_default else seeded_copy(self.estimator, is_classifier(self), seed)

    def _check_columns(self, state: StandInState, X: Table) -> tuple[StandInState, Table]:
        """Note X's columns, or check them against those noted. Return X with its cells unread."""
        X = _check_shape(self._as_frame_if_records(state, X), state.schema.container == TEXTS)
        if state.schema.container == TEXTS and state.columns is not None:
            return state, X
        return self._read_columns(state, X, lambda X: X)

    def _read_query(self, X: Table) -> tuple[StandInState, TypedTable]:
        """Return the state as it is at this moment, and X as its model takes it."""
        now = self._as_of_now()
        state = now._state
        if (table := _queries.read_shown_rows(state, X)) is not None:
            return state, table.aligned(state.model.header)
        X, given_means = _queries.split_off_means(state, X)
        X = now._check_columns(state, X)[1]
        state.schema.warn_of_unknown(X, read_choices(now))
        table = _queries.add_id_means(state, state.schema.read(X), state.model)
        return state, table.with_numbers(given_means)

    def _shown_targets(self, state: StandInState, rows: Rows) -> dict[str, Array | None]:
        return {"y": of_targets(rows.y), "expected": of_targets(rows.expected_outputs().copy())}

    def _structure(self) -> dict[str, str]:
        """Ids and ignored columns may be added later."""
        described = described_choices(self)
        return {name: described[name] for name in ("categorical_columns", "text_columns")}

    def _takes_new_columns(self) -> bool:
        return True

    def _stages(self, state: StandInState) -> tuple[Model, ...]:
        return _queries.fit_stages(state)

    # Files and notebooks

    def _for_file(self) -> Self:
        """A file gets the refit that small calls have put off, as no other call may follow."""
        state = self._state
        return self._with_state(refit(state)) if state and state.n_unfitted else self

    def _for_serving(self) -> Self:
        now = self._as_of_now()._for_file()
        return now._with_state(_queries.strip_for_serving(now._state))

    @property
    def _repr_html_(self) -> Any:
        diagram = super()._repr_html_  # which is absent under sklearn.set_config(display="text")
        return lambda: diagram() + self._summary_html()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        return {k: v + self._summary_html() if k == "text/html" else v for k, v in bundle.items()}

    def _summary_html(self) -> str:
        return "" if self._state is None else summary_html(self.history_, self.column_kinds_)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        super().__setstate__(stored)
        state = self._state
        if isinstance(state, StandInState) and state.model is None:  # the file could not hold it
            template = self._template(state.seed) if state.template is None else state.template
            self._state = refit(replace(state, template=template))
        if isinstance(state, StandInState) and state.shuffled is not None:
            warnings.warn(
                f"This {type(self).__name__} was stored by an earlier release, whose stand-ins "
                "were shuffled cells from which rows can be rebuilt. Load the whole model and call "
                "refit(), which draws them afresh. Then save it, write any predict-only files "
                "anew, and delete the old files.",
                UserWarning,
                stacklevel=2,
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class DefaultLearner:
    """The default learner as it was last fitted. It takes X as the model itself does.

    ``weights_`` has the weight of each candidate that is in the blend.
    """

    def __init__(self, model: StandInEstimator, weights: dict[str, float]) -> None:
        self.weights_ = weights
        for name in "predict", "predict_proba", "decision_function", "score", "classes_":
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))

    def __repr__(self) -> str:
        shares = (f"{weight:.2f} × {name}" for name, weight in self.weights_.items())
        return f"<{' + '.join(shares) or 'a constant'}>"


def merged_stand_ins(models: Sequence[StandInEstimator]) -> Any:
    """Return a new model that has the stand-ins of all."""
    if len({type(model) for model in models}) > 1:
        names = " and a ".join(sorted({type(model).__name__ for model in models}))
        raise TypeError(f"A {names} cannot merge.")
    first, *others = models = [model._as_of_now() for model in models]
    for model in models:
        check_has_stand_ins(model._state, "merge")
    is_dated = are_dated([task for model in models for task in model.tasks_])
    check_mergeable(models, _FREE_IN_A_MERGE, are_ordered=is_dated)
    state = replace(first._state, settings=Settings.of(first))
    for other in others:
        state = merge_states(state, other._state)
    if n_expired(state) and not is_dated:
        raise ValueError(
            f"The models have {len(state.tasks)} tasks, of which window={first.window} would drop "
            "some, but one model's tasks have no order among another's. Widen the window, or give "
            "the tasks dates as ids."
        )
    return first._with_state(refit(first._apply_parameters(apply_window(state))))


def typed_stand_ins(model: StandInEstimator) -> TypedTable:
    """Return the rows of ``stand_ins().X``, in the cells and n-grams in which X is read."""
    return model._state.training_set().rows.table


def typed_query(model: StandInEstimator, X: Table) -> TypedTable:
    """Return X in the same form: with its ids' means, and without their names."""
    state, table = model._read_query(X)
    return table.blanked(state.schema.names_of(ID) & set(table.names))


def _check_shape(X: Table, may_be_texts: bool) -> Table:
    """Return X as a table, or as one string for each row if it ``may_be_texts``."""
    X = as_table(X)
    if len(X.shape) == 1 and X.shape[0] and not sparse.issparse(X):
        if may_be_texts and (holds_texts(X) or np.asarray(X).dtype.kind == "O"):
            return X
        if holds_texts(X):
            raise ValueError(
                "X is one string for each row, but earlier calls had a table. Pass a frame with "
                "the same columns. For one row of a frame, write X.iloc[[i]] or row.to_dict()."
            )
    if len(X.shape) != 2 or not all(X.shape):
        check_array(np.empty(X.shape))  # raises scikit-learn's own error for each
    return X
