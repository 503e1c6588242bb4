"""What the classifier and the regressor on stand-ins share: a call, from raw rows to a refit."""

import warnings
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import datetime
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Bunch, Tags, check_array, check_consistent_length
from tqdm.auto import tqdm

from .._core.backend import CallSize, TaskRows
from .._core.checks import check_targets_present, describe, draw_seed
from .._core.drift import DriftReport
from .._core.hashing import LEAST_ROWS, tasks_with
from .._core.learner import of_targets
from .._core.rows import RemoteRows, example_of, is_dask, take_rows, together
from .._core.state import fitted
from .._core.tables import as_table, column_names
from .._core.task_estimator import TaskEstimator, check_mergeable, unless_repeated
from .._core.task_ids import find_task, plain_id
from .._sklearn_compat import HasMethods, Interval, StrOptions
from .._typing import Array, Table
from ..reading import (
    CHOICE_CONSTRAINTS,
    FRAME,
    ID,
    SPARSE,
    TEXT,
    TEXTS,
    Schema,
    TypedTable,
    described_choices,
    holds_texts,
    read_choices,
)
from ._docs import summary_html
from ._partitions import summarised
from ._rows import BITS_OF_TARGETS, DIGEST_BITS, Fingerprint, Labelling, Rows, read_rows
from ._state import StandInState
from ._tuned import ROWS_FOR_REFIT
from .keeping import are_dated, moment_of
from .learning import Blend, Settings, prepared, titles_of_means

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
    history_ = fitted(lambda state: state.history)
    feature_importances_ = fitted(lambda state: state.importances)
    memory_bytes_ = fitted(
        lambda state: sum(each.nbytes for each in (*state.store.batches, *state.store.sums.tallies))
    )
    decay_ = fitted(lambda state: state.decay)

    @abstractmethod
    def _read_targets(self, state: StandInState, y: Any) -> tuple[StandInState, Array]:
        """Validate y, and note in the state what it is the first to show."""

    @abstractmethod
    def _encoded(self, state: StandInState, y: Array) -> tuple[StandInState, Array, Array | None]:
        """Return one task's y and classes as ``Rows`` holds them, and note the new classes."""

    @property
    def estimator_(self) -> Any:
        now = self._as_of_now()
        learner = now._state.model.learner
        if isinstance(learner, Blend):
            return DefaultLearner(now, dict(zip(learner.names, learner.weights, strict=True)))
        return learner.estimators[0] if len(learner.estimators) == 1 else list(learner.estimators)

    def fit(self, X: Table, y: Any, *, task_id: Any = None, sample_weight: Any = None) -> Self:
        """Forget everything, make stand-ins for each task in ``task_id``, and fit on those once.

        Parameters
        ----------
        X : data frame, array-like, sparse matrix or sequence of str
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The labels, or for a regressor one or several targets.
        task_id : scalar or array-like of shape (n_samples,), default=None
            The task of all rows or of each. Numbers and dates are learned in ascending
            order, ordered categoricals in their order, and strings as they appear.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts in the fit. A row of weight 0 is left out. A greater weight
            does not make its values shared.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        return self._learn_tasks(X, y, task_id, sample_weight, is_fit=True)

    def refit(self) -> Self:
        """Fit again on the stand-ins, under the parameters as they are now.

        After ``set_params``, this applies another ``estimator``, ``decay``, ``window``,
        ``class_weight`` or ``monotonic_cst``, with no need of the rows. It erases the columns that
        have been added to ``ignore_columns``, and the names in those added to ``id_columns``.

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        with self._writers_turn():
            now = self._as_of_now()
            state = now._with_parameters(now._state)
            state.schema.check_choices(read_choices(now))
            state = state.refitted()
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

        Returns
        -------
        self : object
            The estimator, unchanged if the call failed.
        """
        with self._writers_turn():
            now = self._as_of_now()
            (state := now._state).check_whole("forget")
            asked = _positions_of(task_id, state.tasks)
            if others := [state.tasks[each] for each in sorted(state.mixed_with(asked) - asked)]:
                named = [state.tasks[each] for each in sorted(asked)]
                raise ValueError(
                    f"The tasks {named} had so few rows that their stand-ins were drawn together "
                    f"with those of {others}, and cannot be told apart. To forget them all, pass "
                    "forget a list of all these ids."
                )
            self._state = now._with_parameters(state.forgetting(asked)).refitted()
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
        (state := self._as_of_now()._state).check_whole("stand_ins")
        data = state.training_set()
        rows, shown = data.rows, state.presentation
        ids = np.fromiter(state.tasks, object, len(state.tasks))
        return Bunch(
            X=shown(rows.table),
            **self._shown_targets(state, rows),
            sample_weight=rows.weight,
            task_id=_in_plain_type(ids)[np.array(state.periods)[rows.period]],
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
        parts = state.explained(table)
        if parts.shape[1] > 1:
            return parts
        names = [column.name for column in state.schema.columns]
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
        return pd.DataFrame(parts[:, 0], index, [*names, "baseline"])

    def novelty_score(self, X: Table) -> Array:
        """Score how unlike the rows learned each row is, by its distance to the nearest stand-ins.

        Choose a threshold on rows of your own, and again after the model has learned much more.

        Parameters
        ----------
        X : data frame, array-like, sparse matrix or sequence of str
            The rows.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Higher for stranger rows.
        """
        state, table = self._read_query(X)
        state.check_whole("novelty_score")
        return state.monitor.novelty(table)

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

        Returns
        -------
        report : DriftReport
            Whether the inputs have moved or the error has risen, and in which columns.
        """
        X, y = together(X, y)
        (state, table), truth = self._read_query(X), None
        state.check_whole("drift_report")
        names = column_names(y) or [getattr(y, "name", None) or "y"]
        if len(names) < (state.n_targets or 0):
            names = [f"y{place}" for place in range(state.n_targets or 0)]
        if y is not None:
            check_targets_present(y)
            open_state = replace(
                state, labels=state.labels and replace(state.labels, is_declared=False)
            )
            open_state, y = self._read_targets(self._with_target_names(open_state, y), y)
            check_consistent_length(table.values, y := self._respelled(open_state, y, False))
            truth = Rows(table, *self._encoded(open_state, y)[1:], np.empty(0), np.empty(0), ())
        return state.monitor.drift_report(table, truth, names)

    # The steps of a call, in the order in which ``TaskEstimator`` takes them

    def _next_state(
        self, X: Table, y: Any, task_id: Any, sample_weight: Any, classes: Any, is_fit: bool
    ) -> StandInState | None:
        """Each task becomes stand-ins, and then the estimator is fitted once."""
        if self._state is not None and not is_fit:
            old = self._state  # of a copy of the estimator
            new = self._with_parameters(old)
            self._state = replace(new, digests=old.digests) if old.shuffled else new
        state: Any = super()._next_state(X, y, task_id, sample_weight, classes, is_fit)
        if state is None:
            return None
        state = replace(state, digests=tuple(d for d in state.digests if not d[1] >> DIGEST_BITS))
        return state.refitted() if is_fit or state.is_refit_due else state

    def _first_state(self, X: Table) -> StandInState:
        schema, seed = Schema.of(_as_rows(example_of(X), True)), draw_seed(self.random_state)
        return StandInState(
            schema=schema, settings=Settings.of(self), seed=seed, template=self._template(seed)
        )

    def _read(self, state: StandInState, X: Table, y: Any) -> tuple[StandInState, Table, Array]:
        state, checked = self._read_rows(state, example_of(X))
        state, y = self._read_targets(state, y)
        return state, RemoteRows(X, must_be_finite=False) if is_dask(X) else checked, y

    def _in_turn(self, tasks: list[tuple[Hashable, Array]]) -> list[tuple[Hashable, Array]]:
        if not are_dated([task for task, _ in tasks]):
            return tasks
        return sorted(tasks, key=lambda each: moment_of(each[0]) or datetime.min)

    def _learn(
        self, state: StandInState, task: TaskRows, call_size: CallSize
    ) -> StandInState | None:
        (state, task), choices = self._counted(state, task), read_choices(self)
        if not (n_rows := len(task.rows)):
            return None
        with tqdm(
            desc=f"task {task.id}", total=n_rows, unit="row", disable=not self.verbose
        ) as progress:
            state, y, classes = self._encoded(state, task.y[task.rows])
            state, period = state.opened(task.position, task.is_new)
            labelling, X = Labelling(y, classes, task.weight[task.rows], period), task.X
            if isinstance(X, RemoteRows) and n_rows >= ROWS_FOR_REFIT:
                arguments = state.schema, choices, state.model, state.summing(), state.recipe
                summary = summarised(X, task.rows, labelling, *arguments, state.store.n_rows)
                opened = _if_to_be_learned(state, period, summary.fingerprint.digest, n_rows)
                learned = opened and opened.with_summary(summary, period)
            else:
                is_whole = n_rows == len(task.weight) and not isinstance(X, RemoteRows)
                X = X if is_whole else as_table(take_rows(X, task.rows))
                schema, rows = read_rows(X, labelling, state.schema, choices)
                digest = Fingerprint.of(rows).digest if n_rows >= LEAST_ROWS else None
                opened = _if_to_be_learned(replace(state, schema=schema), period, digest, n_rows)
                learned = opened and opened.with_rows(rows)
            progress.update(n_rows)
        return learned

    # Their helpers

    def _with_parameters(self, state: StandInState) -> StandInState:
        """Let the parameters as they are now take effect."""
        state.check_whole("any change to it")
        self._check_parameters(state)
        settings, template = Settings.of(self), self._template(state.seed)
        is_same = settings == state.settings and describe(template) == describe(state.template)
        state = replace(state, settings=settings, template=template)
        state = state.with_schema(state.schema.with_choices(read_choices(self))).drawn_afresh()
        if is_same:
            return state
        state.check_order()
        kept = replace(state, is_refit_due=True).windowed()
        if gone := [task for task in state.tasks if task not in kept.tasks]:
            warnings.warn(
                f"window={settings.window} drops the tasks {gone} for good. To try a window "
                "without that, set it on a copy.deepcopy of the model.",
                UserWarning,
                stacklevel=3,
            )
        return replace(kept, store=kept.store.thinned(kept.recipe))

    def _template(self, seed: int) -> Any:
        is_default = self.estimator is None
        return None if is_default else prepared(self.estimator, is_classifier(self), seed)

    def _read_rows(self, state: StandInState, X: Table) -> tuple[StandInState, Table]:
        X = _as_rows(self._as_frame_if_records(state, X), state.schema.container == TEXTS)
        if state.schema.container == TEXTS and state.columns is not None:
            return state, X
        return self._read_columns(state, X, lambda X: X)

    def _read_query(self, X: Table) -> tuple[StandInState, TypedTable]:
        """Return the state as it is at this moment, and X as its model takes it."""
        now = self._as_of_now()
        state = now._state
        if _may_be_as_shown(state, X) and (table := state.presentation.read_back(X)) is not None:
            return state, table.aligned(state.model.header)
        X, given = _apart_from_means(state, X)
        X = now._read_rows(state, X)[1]
        state.schema.warn_of_unknown(X, read_choices(now))
        return state, state.read(X).with_numbers(given)

    def _counted(self, state: StandInState, task: TaskRows) -> tuple[StandInState, TaskRows]:
        """Leave out the rows that ``class_weight`` gives no weight."""
        return state, task

    def _shown_targets(self, state: StandInState, rows: Rows) -> dict[str, Array | None]:
        return {"y": of_targets(rows.y), "expected": of_targets(rows.expected_outputs().copy())}

    def _digest(self, X: Table, rows: Array, y: Any, weight: Array) -> int | None:
        """``_learn`` takes the digest once the cells are read. Format 3 took a longer one here."""
        digests = () if self._state is None else self._state.digests
        is_old = any(digest >> DIGEST_BITS for _, digest in digests)
        return super()._digest(X, rows, y, weight) if is_old else None

    def _structure(self) -> dict[str, str]:
        """Ids and ignored columns may be added later."""
        described = described_choices(self)
        return {name: described[name] for name in ("categorical_columns", "text_columns")}

    def _keeps_snapshots(self, is_fit: bool) -> bool:
        return False

    def _takes_new_columns(self) -> bool:
        return True

    def _for_file(self) -> Self:
        """A file gets the refit that small calls have put off, as no other call may follow."""
        state = self._state
        return self._with_state(state.refitted()) if state and state.n_unfitted else self

    def _for_serving(self) -> Self:
        now = self._as_of_now()._for_file()
        return now._with_state(now._state.for_serving())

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
            self._state = replace(state, template=template).refitted()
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
        model._state.check_whole("merge")
    is_dated = are_dated([task for model in models for task in model.tasks_])
    check_mergeable(models, _FREE_IN_A_MERGE, are_ordered=is_dated)
    state = replace(first._state, settings=Settings.of(first))
    for other in others:
        state = state.joined(other._state)
    if state.has_expired(0) and not is_dated:
        raise ValueError(
            f"The models have {len(state.tasks)} tasks, of which window={first.window} would drop "
            "some, but one model's tasks have no order among another's. Widen the window, or give "
            "the tasks dates as ids."
        )
    return first._with_state(first._with_parameters(state.windowed()).refitted())


def typed_stand_ins(model: StandInEstimator) -> TypedTable:
    """Return the rows of ``stand_ins().X``, in the cells and n-grams in which X is read."""
    table: TypedTable = model._state.training_set().rows.table
    return table


def typed_query(model: StandInEstimator, X: Table) -> TypedTable:
    """Return X in the same form: with its ids' means, and without their names."""
    state, table = model._read_query(X)
    return table.without_names(state.schema.names_of(ID) & set(table.names))


def _may_be_as_shown(state: StandInState, X: Table) -> bool:
    """Whether X may be rows of ``stand_ins().X`` that do not have the user's own columns."""
    schema, header = state.schema, state.model.header
    if state.template is None and not header.bags:  # which gets the user's columns and the means
        return False
    if isinstance(X, pd.DataFrame):
        own = {str(column.name) for column in schema.columns}
        given = set(map(str, X.columns)) - set(titles_of_means(schema, header).values())
        is_other = schema.container == FRAME and not schema.names_of(TEXT) <= given <= own
    else:
        is_matrix = sparse.issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
        is_other = is_matrix and schema.container != SPARSE and X.shape[1] != len(schema.columns)
    return is_other and state.presentation is not None


def _apart_from_means(state: StandInState, X: Table) -> tuple[Table, dict[str, Array]]:
    """Rows of ``stand_ins().X`` have no ids to look up, and bring their means with them."""
    titles, schema = titles_of_means(state.schema, state.model.header), state.schema
    if titles and isinstance(X, pd.DataFrame):
        given = {mean.name: title for mean, title in titles.items() if title in X}
        means = {name: X[title].to_numpy(float) for name, title in given.items()}
        return X.drop(columns=list(given.values())) if given else X, means
    width = len(schema.columns)
    if titles and isinstance(X, np.ndarray) and X.shape[1:] == (width + len(titles),):
        columns = zip(titles, X[:, width:].astype(float).T, strict=True)
        return X[:, :width], {mean.name: column for mean, column in columns}
    return X, {}


def _if_to_be_learned(
    state: StandInState, period: int, digest: int | None, n_rows: int
) -> StandInState | None:
    """Skip a call that is a repeat, and refuse one that has come too late."""
    task = state.tasks[position := state.periods[period]]
    if (noted := unless_repeated(state, position, digest, n_rows)) is None:
        return None
    if state.has_expired(position):
        raise ValueError(
            f"The task {task!r} lies before the window of {state.settings.window} tasks, which "
            f"starts with {state.tasks[-(state.settings.window or 0)]!r}. Leave its rows out, or "
            "widen the window first."
        )
    of_cells = tuple((key, each >> BITS_OF_TARGETS) for key, each in state.digests)
    is_known = task is not None and state.records[position].n_rows
    if is_known and digest is not None and tasks_with(of_cells, digest >> BITS_OF_TARGETS, [task]):
        warnings.warn(
            f"These {n_rows} rows of the task {task!r} have been learned before with other targets "
            f"or weights, and now count with both. To correct a task, call forget({task!r}), and "
            "then learn all its rows again.",
            UserWarning,
            stacklevel=6,
        )
    return noted


def _positions_of(task_id: Any, tasks: Sequence[Hashable]) -> set[int]:
    """A tuple is one id if a task has it, and otherwise several."""
    is_one = not pd.api.types.is_list_like(task_id) or (type(task_id) is tuple and task_id in tasks)
    positions = set()
    for task in [task_id] if is_one else task_id:
        if (position := find_task(tasks, None if task is None else plain_id(task))) == len(tasks):
            raise ValueError(f"There is no task {task!r}. The tasks are {list(tasks)}.")
        positions.add(position)
    return positions


def _as_rows(X: Table, may_be_texts: bool) -> Table:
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


def _in_plain_type(ids: Array) -> Array:
    """Numbers and strings get an array of their own type, which compares and sorts as expected."""
    types = set(map(type, ids))
    return np.array(ids.tolist()) if types in ({int}, {float}, {str}) else ids
