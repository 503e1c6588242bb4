"""Fitted attributes, as read-only views of the state."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from sklearn.exceptions import NotFittedError


class fitted:
    """Like ``property``, on a function of the state. None means that the attribute is absent."""

    def __init__(self, read: Callable[[Any], Any], *, may_be_none: bool = False) -> None:
        self._read, self._may_be_none = read, may_be_none

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        state, owner_name = estimator._state, type(estimator).__name__
        if state is None:
            raise NotFittedError(f"{owner_name} has no {self._name} yet. Call fit or partial_fit.")
        value = self._read(state)
        if value is None and not self._may_be_none:
            raise AttributeError(f"{owner_name!r} object has no attribute {self._name!r}")
        return read_only(value)

    def __set__(self, estimator: Any, value: object) -> NoReturn:
        raise AttributeError(
            f"{self._name} is read-only: it shows what the model has learned, and the model would "
            "not follow a change. Learn with fit or partial_fit, or work on a copy of the value."
        )


def read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        view = value.view()
        view.flags.writeable = False
        return view
    if type(value) is list:
        return ReadOnlyList(map(read_only, value))
    return ReadOnlyDict(value) if type(value) is dict else value


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("A fitted attribute is read-only. Change a copy of it instead.")


class ReadOnlyList(list[Any]):
    """Equals a list, and its copies are plain lists."""

    append = clear = extend = insert = pop = remove = reverse = sort = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> Any:
        return list, (self[:],)


class ReadOnlyDict(dict[Any, Any]):
    """Equals a dict, and its copies are plain dicts."""

    clear = pop = popitem = setdefault = update = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> Any:
        return dict, (list(self.items()),)
