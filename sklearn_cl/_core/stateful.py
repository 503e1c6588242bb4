"""An estimator that holds all it has learned in one immutable state.

A writer builds the next state and installs it in one assignment, so a call that fails has
changed nothing. A reader takes the state once, so it sees the old model or the new one.
"""

import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, Self, SupportsIndex, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._sklearn_compat import check_feature_names, check_n_features, renewed_requests
from .._storage import new_estimator
from .._storage._formats import FORMAT, ridge_in_place_of, upgrade
from .._storage._records import (
    STATE,
    TooNewError,
    estimator_class,
    estimator_name,
    from_plain,
    stored_by,
    to_plain,
)
from .._typing import Table
from .._version import __version__
from .columns import Columns, labels_of
from .rows import header_of
from .state import State, fitted
from .tables import column_names, records_as_frame

AnyState = TypeVar("AnyState", bound=State)

# The locks live outside the estimators, which can then be copied and pickled.
_LOCKS: WeakValueDictionary[int, Any] = WeakValueDictionary()
_LOCKS_GUARD = threading.Lock()

_OPENS_AS_RIDGE = (
    "This {0} was stored by an earlier release, and opens as the {1} that it is. It keeps exact "
    "sums of its rows' features, from which rows can be recovered while they are fewer than the "
    "features. For a model that keeps stand-ins, fit a new {0}."
)


class _FeatureNames(fitted):
    def __set__(self, estimator: Any, value: object) -> None:  # type: ignore[override]
        """SHAP sets None on its own copy of a model, to which it then passes arrays."""
        if value is not None or (state := estimator._state) is None:
            super().__set__(estimator, value)
        estimator._state = replace(state, columns=replace(state.columns, names=None))


class StatefulEstimator(BaseEstimator):
    """The base of every estimator and transformer: its state, its columns, and its stored form."""

    _state: Any = None
    """All that has been learned, in one record."""

    n_features_in_ = fitted(lambda state: state.columns.count)
    feature_names_in_ = _FeatureNames(lambda state: state.columns.names)

    def _writers_turn(self) -> Any:
        """Return the lock under which to go from one state to the next."""
        with _LOCKS_GUARD:
            return _LOCKS.setdefault(id(self), threading.RLock())

    def _as_of_now(self, *, only_predicts: bool = False) -> Self:
        """Return a light copy, which no other thread's call can change."""
        now = copy(self)
        if now._state is None:
            check_is_fitted(now)
        now._state = now._state.ready_to_predict() if only_predicts else now._state.settled()
        return now

    def _with_state(self, state: State) -> Self:
        other = copy(self)
        other._state = state
        return other

    def _takes_new_columns(self) -> bool:
        """Whether it matches a frame's columns by name itself, and lets new ones come."""
        return False

    def _as_frame_if_records(self, state: State | None, X: Table) -> Table:
        """Turn dicts into a frame, unless a foreign step such as a DictVectorizer may want them."""
        if not (isinstance(X, list | tuple | dict | np.ndarray) and self._takes_new_columns()):
            return X
        return records_as_frame(X, (state and state.columns and state.columns.labels) or ())

    def _read_columns(
        self, state: AnyState, X: Table, validate: Callable[[Table], Table]
    ) -> tuple[AnyState, Table]:
        """Return the state with X's columns noted or checked, and ``validate(X)``.

        Only the columns' number, names and types are looked at here. The values are left to
        ``validate``.
        """
        X = self._as_frame_if_records(state, X)
        columns, header = state.columns, header_of(X)
        if columns is None:  # the first call
            values = validate(X)
            return replace(state, columns=Columns.of(header, values)), values
        if columns.is_frame and column_names(header) and self._takes_new_columns():
            return replace(state, columns=columns.extended(header)), validate(X)

        # Otherwise X must have the same columns, by scikit-learn's own checks.
        known = self._with_state(state)
        if len(getattr(header, "shape", (0, 0))) > 1:
            columns.check_order(header)
            check_feature_names(known, header, reset=False)
        values = validate(X)
        if len(values.shape) > 1:
            check_n_features(known, values, reset=False)
        if columns.labels is None and (labels := labels_of(header)):  # the first frame after arrays
            state = replace(state, columns=replace(columns, labels=labels))
        return state, values

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    # Pickle, joblib and ``deepcopy`` go through the versioned plain state, as ``save`` does

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        name = estimator_name(self)
        if name is None:  # the user's subclass is found where it was defined
            return super().__reduce_ex__(protocol)
        return new_estimator, (name,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        params, attributes = self._stored_params(), dict(vars(self))
        state = attributes.pop("_state", None)
        # Routing requests, and whatever attributes the user has set.
        others = attributes.keys() - params.keys() - {"_module_params"}
        fitted = {name: attributes[name] for name in sorted(others)}
        if state is not None:
            fitted[STATE] = plain = to_plain(state.settled())
            # Descriptions depend on other libraries' versions, so loading makes them anew.
            for field, now in self._current_descriptions().items():
                plain[field] = {k: v for k, v in plain[field].items() if now.get(k) != v}
        return {"written_by": __version__, "format": FORMAT, "params": params, "fitted": fitted}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        with stored_by(stored.get("written_by")):
            stored = upgrade(stored)
            params, fitted = stored["params"], dict(stored["fitted"])
            if ridge := ridge_in_place_of(type(self), params):
                warning = _OPENS_AS_RIDGE.format(type(self).__name__, ridge)
                warnings.warn(warning, UserWarning, stacklevel=2)
                self.__class__ = estimator_class(ridge)

            if estimator_name(self) is None:
                self._adopt_params(params)
            else:
                try:
                    type(self).__init__(self, **params)  # parameters added since get defaults
                except TypeError as error:
                    raise TooNewError(f"takes other parameters ({error})") from None

            plain = fitted.pop(STATE, None)
            self.__dict__.update(renewed_requests(fitted))
            if plain is not None:
                described = {k: now | plain[k] for k, now in self._current_descriptions().items()}
                self._state = from_plain(plain | described)

    def __copy__(self) -> Self:
        copy = type(self).__new__(type(self))
        copy.__dict__.update(vars(self))
        return copy

    def _for_file(self) -> Self:
        """Return what ``save`` stores, which may be a copy that has caught up with its calls."""
        return self

    def _for_serving(self) -> Self:
        """Return a copy without what it needs only to go on learning."""
        raise ValueError(
            f"predict_only=True leaves out stand-ins, and a {type(self).__name__} has none. "
            "Save it whole."
        )

    def _stored_params(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _adopt_params(self, params: dict[str, Any]) -> None:
        """Set a subclass's parameters, whose constructor may do anything."""
        self.__dict__.update(params)

    def _descriptions(self) -> dict[str, dict[str, str]]:
        """Describe the parameters as they are now, for each field that holds older ones."""
        return {}

    def _current_descriptions(self) -> dict[str, dict[str, str]]:
        with suppress(LookupError, TypeError, ValueError):  # parameters may be set to nonsense
            return self._descriptions()
        return {}


def state_of(estimator: Any) -> Any:
    """Return what is replaced whenever the estimator learns. A foreign one gives a new object."""
    return estimator._state if isinstance(estimator, StatefulEstimator) else object()


def takes_new_columns(estimator: Any) -> bool:
    return isinstance(estimator, StatefulEstimator) and estimator._takes_new_columns()
