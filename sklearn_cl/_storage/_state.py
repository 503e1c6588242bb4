"""An estimator as plain state: containers, arrays and the user's own objects."""

import warnings
from contextlib import suppress
from typing import Any, Self, SupportsIndex

from ._format_2 import ridge_in_place_of
from ._formats import FORMAT, upgraded
from ._registry import estimator_class, estimator_name, record_class, record_fields, record_name

RECORD = "__record__"
STATE = "__state__"


class Storable:
    """Makes pickle, joblib and ``deepcopy`` go through the versioned plain state."""

    _state: Any = None
    """All that has been learned, in one record."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        from . import new_estimator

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
        return {"format": FORMAT, "params": params, "fitted": fitted}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        stored = upgraded(stored)
        if ridge := ridge_in_place_of(type(self), stored["params"]):
            warnings.warn(
                f"This {type(self).__name__} was stored by an earlier release, and opens as the "
                f"{ridge} that it is. It keeps exact sums of its rows' features, from which rows "
                "can be recovered while they are fewer than the features. For a model that keeps "
                f"stand-ins, fit a new {type(self).__name__}.",
                UserWarning,
                stacklevel=2,
            )
            self.__class__ = estimator_class(ridge)
        if estimator_name(self):
            type(self).__init__(self, **stored["params"])  # parameters added since get defaults
        else:
            self._adopt_params(stored["params"])
        fitted = dict(stored["fitted"])
        plain = fitted.pop(STATE, None)
        vars(self).update(fitted)
        if plain is not None:
            described = {k: now | plain[k] for k, now in self._current_descriptions().items()}
            self._state = from_plain(plain | described)

    def __copy__(self) -> Self:
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def _for_serving(self) -> Self:
        """Return a copy without what it needs only to go on learning."""
        raise ValueError(
            f"predict_only=True leaves out stand-ins, and a {type(self).__name__} has none. "
            "Save it whole."
        )

    def _stored_params(self) -> dict[str, Any]:
        return self.get_params(deep=False)  # type: ignore[attr-defined]

    def _adopt_params(self, params: dict[str, Any]) -> None:
        """Set a subclass's parameters, whose constructor may do anything."""
        vars(self).update(params)

    def _descriptions(self) -> dict[str, dict[str, str]]:
        """Describe the parameters as they are now, for each field that holds older ones."""
        return {}

    def _current_descriptions(self) -> dict[str, dict[str, str]]:
        with suppress(LookupError, TypeError, ValueError):  # parameters may be set to nonsense
            return self._descriptions()
        return {}


def to_plain(value: Any) -> Any:
    name = record_name(value)
    if name is not None:
        fields = record_fields(type(value))
        return {RECORD: name} | {field: to_plain(getattr(value, field)) for field in fields}
    return tuple(map(to_plain, value)) if type(value) is tuple else value


def is_record(plain: Any) -> bool:
    return type(plain) is dict and RECORD in plain


def from_plain(plain: Any) -> Any:
    if is_record(plain):
        cls = record_class(plain[RECORD])
        return cls(**{k: from_plain(plain[k]) for k in record_fields(cls) if k in plain})
    return tuple(map(from_plain, plain)) if type(plain) is tuple else plain
