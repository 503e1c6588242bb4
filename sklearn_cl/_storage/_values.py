"""The small types that JSON lacks: how each becomes simpler values, and comes back."""

import datetime as dt
import uuid
import zlib
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from sklearn.compose import make_column_selector
from sklearn.utils.metadata_routing import MetadataRequest

from .._sklearn_compat import list_requests, make_requests
from .._typing import imported_class


class Codec(NamedTuple):
    matches: Callable[[Any], bool]
    split: Callable[[Any], Any]
    """Returns the arguments for ``join``."""
    join: Callable[..., Any]


def _is(*types: type) -> Callable[[Any], bool]:
    return lambda value: type(value) in types


def _is_of(path: str) -> Callable[[Any], bool]:
    return lambda value: type(value) is imported_class(path)


def _from(library: str, name: str) -> Callable[..., Any]:
    return lambda *args: getattr(import_module(library), name)(*args)


def _datetime(text: str, zone: str | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


def _random_state(*state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator


def _csr(is_array: bool, shape: tuple[int, int], *parts: Any) -> Any:
    matrix = (sparse.csr_array if is_array else sparse.csr_matrix)(parts, shape=shape)
    matrix.check_format(full_check=True)
    return matrix


def packed_booster(booster: Any) -> Any:
    """Return LightGBM's own text format, compressed. It holds trees, and no code."""
    return np.frombuffer(zlib.compress(booster.model_to_string().encode(), 1), np.uint8)


def booster_of(packed: Any) -> Any:
    return import_module("lightgbm").Booster(model_str=zlib.decompress(packed.tobytes()).decode())


def _optimizer(name: str) -> Any:
    optim = import_module("torch.optim")
    if not issubclass(getattr(optim, name), optim.Optimizer):
        raise ValueError(f"torch.optim.{name} is no optimizer")
    return getattr(optim, name)


_NAMED_TYPES = {cls.__name__: cls for cls in (bool, float, int, object, str, np.number)}

CODECS = {
    "float": Codec(_is(float), lambda v: [repr(v)], float),
    "tuple": Codec(_is(tuple), list, lambda *items: items),
    "set": Codec(_is(set), list, lambda *items: set(items)),
    "frozenset": Codec(_is(frozenset), list, lambda *items: frozenset(items)),
    "dict": Codec(_is(dict), lambda v: map(list, v.items()), lambda *pairs: dict(pairs)),
    "ordered_dict": Codec(
        _is(OrderedDict, defaultdict), lambda v: map(list, v.items()), lambda *pairs: dict(pairs)
    ),
    "range": Codec(_is(range), lambda v: [v.start, v.stop, v.step], range),
    "slice": Codec(_is(slice), lambda v: [v.start, v.stop, v.step], slice),
    "bytes": Codec(_is(bytes), lambda v: [v.hex()], bytes.fromhex),
    "decimal": Codec(_is(Decimal), lambda v: [str(v)], Decimal),
    "uuid": Codec(_is(uuid.UUID), lambda v: [v.hex], uuid.UUID),
    "path": Codec(lambda v: isinstance(v, Path), lambda v: [str(v)], Path),
    "date": Codec(_is(dt.date), lambda v: [v.isoformat()], dt.date.fromisoformat),
    "datetime": Codec(
        _is(dt.datetime), lambda v: [v.isoformat(), getattr(v.tzinfo, "key", None)], _datetime
    ),
    "time": Codec(_is(dt.time), lambda v: [v.isoformat()], dt.time.fromisoformat),
    "timedelta": Codec(
        _is(dt.timedelta), lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta
    ),
    "scalar": Codec(lambda v: isinstance(v, np.generic), lambda v: [np.array(v)], lambda a: a[()]),
    "objects": Codec(
        lambda v: isinstance(v, np.ndarray) and v.dtype == object,
        lambda v: [v.shape, *v.flat],
        lambda shape, *items: np.fromiter(items, object).reshape(shape),
    ),
    "dtype": Codec(lambda v: isinstance(v, np.dtype) and not v.names, lambda v: [v.str], np.dtype),
    "scalar_type": Codec(
        lambda v: isinstance(v, type) and v in np.sctypeDict.values(),
        lambda v: [np.dtype(v).str],
        lambda name: np.dtype(name).type,
    ),
    "type": Codec(
        lambda v: isinstance(v, type) and v in _NAMED_TYPES.values(),
        lambda v: [v.__name__],
        _NAMED_TYPES.__getitem__,
    ),
    "random_state": Codec(
        lambda v: type(v) is np.random.RandomState and "MT19937" in str(v),
        np.random.RandomState.get_state,
        _random_state,
    ),
    "csr": Codec(
        _is(sparse.csr_array, sparse.csr_matrix),
        lambda v: [type(v) is sparse.csr_array, v.shape, v.data, v.indices, v.indptr],
        _csr,
    ),
    "spline": Codec(_is(BSpline), lambda v: [v.t, v.c, v.k, v.extrapolate], BSpline),
    "column_selector": Codec(
        _is(make_column_selector),
        lambda v: [v.pattern, v.dtype_include, v.dtype_exclude],
        lambda pattern, i, e: make_column_selector(pattern, dtype_include=i, dtype_exclude=e),
    ),
    "requests": Codec(_is(MetadataRequest), lambda v: [list_requests(v)], make_requests),
    "index": Codec(_is_of("pandas.Index"), lambda v: [v.tolist()], _from("pandas", "Index")),
    "series": Codec(
        lambda v: _is_of("pandas.Series")(v) and isinstance(v.dtype, np.dtype),
        lambda v: [v.to_numpy(), v.index.tolist(), None, v.name],
        _from("pandas", "Series"),
    ),
    "booster": Codec(_is_of("lightgbm.Booster"), lambda v: [packed_booster(v)], booster_of),
    "device": Codec(_is_of("torch.device"), lambda v: [str(v)], _from("torch", "device")),
    "optimizer": Codec(
        lambda v: isinstance(v, type) and v.__module__.startswith("torch.optim."),
        lambda v: [v.__name__],
        _optimizer,
    ),
    "period": Codec(
        _is_of("pandas.Period"),
        lambda v: [v.start_time.isoformat(), v.freqstr],
        _from("pandas", "Period"),
    ),
    "timestamp": Codec(
        _is_of("pandas.Timestamp"), lambda v: [v.isoformat()], _from("pandas", "Timestamp")
    ),
    "interval": Codec(
        _is_of("pandas.Interval"),
        lambda v: [v.left, v.right, v.closed],
        _from("pandas", "Interval"),
    ),
}
