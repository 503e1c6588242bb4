"""The classes that a stored model may name, and their instances as plain data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, TypeVar

from .._version import __version__


class TooNewError(ValueError):
    """A stored model needs something that this release lacks. The argument says what."""

    written_by: str | None = None

    def __str__(self) -> str:
        return (
            f"This model was stored by sklearn_cl {self.written_by or 'of an unknown version'}, "
            f"and this is sklearn_cl {__version__}, which {self.args[0]}. Upgrade sklearn_cl."
        )


@contextmanager
def stored_by(version: str | None) -> Iterator[None]:
    """Let a ``TooNewError`` name the version that wrote the model which is being opened."""
    try:
        yield
    except TooNewError as error:
        error.written_by = version
        raise


# The names are part of the format, and the places of the classes are not.

Class = TypeVar("Class", bound=type)

ESTIMATORS: dict[str, type] = {}
RECORDS: dict[str, type] = {}
_RECORD_NAMES: dict[type, str] = {}
_LOADERS: list[Callable[[], object]] = []


def stored_estimator(cls: Class) -> Class:
    """Let an estimator be stored under its class's name."""
    ESTIMATORS[cls.__name__] = cls
    return cls


def record(name: str) -> Callable[[Class], Class]:
    """Let a dataclass or named tuple be stored under ``name``, field by field.

    A field that a stored record lacks takes its default. A record that holds something which
    a file cannot, such as code, has two class methods that work on its plain form:
    ``for_file(plain, cache)`` takes that out, and ``from_file(plain, params, cache)`` puts it back.
    The fields that a state's ``dispensable(plain)`` names come back as None if a file cannot hold
    or give them.
    """

    def register(cls: Class) -> Class:
        RECORDS[name], _RECORD_NAMES[cls] = cls, name
        return cls

    return register


def register_on_demand(load: Callable[[], Any]) -> Callable[[], Any]:
    """Have ``load``, which imports more classes, called when an unknown name is met."""
    _LOADERS.append(load)
    return load


def _field_names(cls: Any) -> list[str]:
    return list(cls._fields) if issubclass(cls, tuple) else [field.name for field in fields(cls)]


def record_class(name: str) -> Any:
    return _find(
        RECORDS, name, f"has no record {name!r} (if it is your own, import its code first)"
    )


def estimator_name(value: Any) -> str | None:
    """Return the public name of one of the library's estimators. A subclass has none."""
    name = type(value).__name__
    return name if ESTIMATORS.get(name) is type(value) else None


def estimator_class(name: str) -> Any:
    return _find(ESTIMATORS, name, f"has no estimator {name!r}")


def _find(table: dict[str, type], name: str, lack: str) -> type:
    for load in () if name in table else _LOADERS:
        load()
    if name not in table:
        raise TooNewError(lack)
    return table[name]


# What an estimator has learned, as plain state: containers, arrays and the user's own objects.

RECORD = "__record__"
STATE = "__state__"


def has_plain_state(estimator: Any) -> bool:
    """Whether it is a ``StatefulEstimator``, whose ``__getstate__`` gives that."""
    return hasattr(type(estimator), "_stored_params")


def to_plain(value: Any) -> Any:
    name = _RECORD_NAMES.get(type(value))
    if name is not None:
        fields = _field_names(type(value))
        return {RECORD: name} | {field: to_plain(getattr(value, field)) for field in fields}
    return tuple(map(to_plain, value)) if type(value) is tuple else value


def is_record(plain: Any) -> bool:
    return type(plain) is dict and RECORD in plain


def from_plain(plain: Any) -> Any:
    if is_record(plain):
        cls = record_class(plain[RECORD])
        return cls(**{k: from_plain(plain[k]) for k in _field_names(cls) if k in plain})
    return tuple(map(from_plain, plain)) if type(plain) is tuple else plain
