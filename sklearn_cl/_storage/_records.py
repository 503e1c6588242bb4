"""The classes that a stored model may name, and their instances as plain data."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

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


def record_name(value: Any) -> str | None:
    return _RECORD_NAMES.get(type(value))


def record_fields(cls: Any) -> list[str]:
    return list(cls._fields) if issubclass(cls, tuple) else [field.name for field in fields(cls)]


def record_class(name: str) -> Any:
    return _find(RECORDS, name, "record", "Import the code that defines it, or upgrade")


def estimator_name(value: Any) -> str | None:
    """Return the public name of one of the library's estimators. A subclass has none."""
    name = type(value).__name__
    return name if ESTIMATORS.get(name) is type(value) else None


def estimator_class(name: str) -> Any:
    return _find(ESTIMATORS, name, "estimator", "Upgrade")


def _find(table: dict[str, type], name: str, what: str, remedy: str) -> type:
    for load in () if name in table else _LOADERS:
        load()
    if name not in table:
        raise ValueError(f"This release has no {what} {name!r}. {remedy} sklearn_cl.")
    return table[name]


# What an estimator has learned, as plain state: containers, arrays and the user's own objects.

RECORD = "__record__"
STATE = "__state__"


def has_plain_state(estimator: Any) -> bool:
    """Whether it is a ``StatefulEstimator``, whose ``__getstate__`` gives that."""
    return hasattr(type(estimator), "_stored_params")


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
