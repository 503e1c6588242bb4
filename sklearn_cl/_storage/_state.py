"""An estimator as plain state: containers, arrays and the user's own objects."""

from contextlib import suppress
from typing import Any, Self, SupportsIndex

from ._schema import (
    FORMAT,
    MIGRATIONS,
    PRIVATE_ATTRIBUTES,
    RECORDS,
    check_format,
    estimator_name,
    record_class,
    record_name,
)

RECORD = "__record__"
_STORED_NAMES = {attribute: name for name, attribute in PRIVATE_ATTRIBUTES.items()}


class Storable:
    """Makes pickle, joblib and ``deepcopy`` go through the versioned plain state."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        from . import new_estimator

        name = estimator_name(self)
        if name is None:  # the user's subclass is found where it was defined
            return super().__reduce_ex__(protocol)
        return new_estimator, (name,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        params = self._stored_params()
        rest = {name: value for name, value in vars(self).items() if name not in params}
        rest.pop("_extra_params", None)
        # Descriptions depend on other libraries' versions, so they are made anew when loading.
        for attribute, now in self._current_descriptions().items():
            rest[attribute] = {k: v for k, v in rest[attribute].items() if now.get(k) != v}
        fitted = {_STORED_NAMES.get(name, name): _to_plain(rest[name]) for name in sorted(rest)}
        return {"format": FORMAT, "params": params, "fitted": fitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded(state)
        if estimator_name(self):
            type(self).__init__(self, **state["params"])  # parameters added since get defaults
        else:
            self._adopt_params(state["params"])
        for name, value in state["fitted"].items():
            vars(self)[PRIVATE_ATTRIBUTES.get(name, name)] = from_plain(value)
        for attribute, now in self._current_descriptions().items():
            vars(self)[attribute] = now | vars(self)[attribute]

    def __copy__(self) -> Self:
        copy = type(self).__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def _stored_params(self) -> dict[str, Any]:
        return self.get_params(deep=False)  # type: ignore[attr-defined]

    def _adopt_params(self, params: dict[str, Any]) -> None:
        """Set a subclass's parameters, whose constructor may do anything."""
        vars(self).update(params)

    def _descriptions(self) -> dict[str, dict[str, str]]:
        """Describe the parameters as they are now, for each attribute that holds older ones."""
        return {}

    def _current_descriptions(self) -> dict[str, dict[str, str]]:
        with suppress(TypeError, ValueError):  # parameters may have been set to nonsense
            return {k: now for k, now in self._descriptions().items() if k in vars(self)}
        return {}


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    check_format(state["format"])
    for version in range(state["format"], FORMAT):
        state = MIGRATIONS[version](state)
    return state | {"format": FORMAT}


def _to_plain(value: Any) -> Any:
    name = record_name(value)
    if name is not None:
        fields = RECORDS[name][1].split()
        return {RECORD: name} | {field: _to_plain(getattr(value, field)) for field in fields}
    return tuple(map(_to_plain, value)) if type(value) is tuple else value


def from_plain(value: Any) -> Any:
    if type(value) is dict and RECORD in value:
        fields = RECORDS[value[RECORD]][1].split()
        return record_class(value[RECORD])(**{name: from_plain(value[name]) for name in fields})
    return tuple(map(from_plain, value)) if type(value) is tuple else value
