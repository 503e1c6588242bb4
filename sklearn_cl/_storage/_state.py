"""What an estimator has learned, as plain state: containers, arrays and the user's own objects."""

from typing import Any

from ._registry import record_class, record_fields, record_name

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
