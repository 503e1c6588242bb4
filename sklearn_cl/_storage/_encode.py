"""From an estimator to a tree of JSON values and a list of arrays."""

import math
from functools import cache
from importlib import import_module
from inspect import isroutine
from typing import Any

import numpy as np
from sklearn.utils import all_estimators
from sklearn.utils.metadata_routing import MetadataRequest

from .._utils.sklearn_compat import CACHES
from .._utils.typing import Array
from ._container import PLAIN_DTYPE
from ._registry import estimator_name, record_class
from ._state import RECORD, STATE, has_plain_state, is_record
from ._values import CODECS

KIND = "$"


class NoCodecError(Exception):
    """Holds the value. A parameter like this can be passed to ``load``, but fitted state cannot."""


@cache
def _scikit_learn_classes() -> dict[str, Any]:
    return dict(all_estimators())


def known_class(name: str) -> Any:
    """Return the class of this name that ``load`` builds unasked, beside this library's."""
    if name in {"LGBMClassifier", "LGBMRegressor"}:
        return getattr(import_module("lightgbm"), name)
    return _scikit_learn_classes().get(name)


def type_name(value: Any) -> str:
    own = value.__name__ if isinstance(value, np.ufunc) else getattr(value, "__qualname__", None)
    return own or type(value).__qualname__


def is_function(value: Any) -> bool:
    return isroutine(value) or isinstance(value, np.ufunc)


class Encoder:
    """``name`` is always the parameter that holds a value, as ``set_params`` would spell it."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._places: dict[int, int] = {}
        self._supplied: dict[str, str] = {}
        self._cache: dict[Any, Any] = {}

    def encode(self, value: Any, name: str) -> Any:
        if value is None or type(value) in {bool, int, str}:
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if type(value) is list:
            return [self.encode(item, _name_of_item(item, name)) for item in value]
        if type(value) in {np.ndarray, np.memmap} and PLAIN_DTYPE.fullmatch(value.dtype.str):
            if self._places.setdefault(id(value), len(self.arrays)) == len(self.arrays):
                self.arrays.append(value)
            return {KIND: "array", "index": self._places[id(value)]}
        if type(value) is dict and KIND not in value and all(type(key) is str for key in value):
            return {key: self.encode(item, name) for key, item in self._for_file(value).items()}
        if _is_estimator(value):
            return self._estimator(value, name)
        for kind, codec in CODECS.items():
            if codec.matches(value):
                return {KIND: kind, "of": [self.encode(part, name) for part in codec.split(value)]}
        raise NoCodecError(value)

    def _estimator(self, estimator: Any, name: str) -> dict[str, Any]:
        cls = type(estimator)
        is_known = estimator_name(estimator) or known_class(cls.__name__) is cls
        node: dict[str, Any] = {
            KIND: "estimator",
            "class": cls.__name__,
            "known": bool(is_known),
            "name": name,
        }
        state = estimator.__getstate__() or {}
        if not isinstance(state, dict):
            raise TypeError(f"Cannot save {name}: {cls.__name__} has no plain attributes.")
        if has_plain_state(estimator):
            node["format"], params, fitted = state["format"], state["params"], state["fitted"]
        else:
            keys = estimator.get_params(deep=False) if hasattr(estimator, "get_params") else ()
            params = {key: value for key, value in state.items() if key in keys}
            fitted = {key: value for key, value in state.items() if key not in keys}
        prefix = f"{name}__" if name else ""
        node["params"] = {key: self._param(value, prefix + key) for key, value in params.items()}
        state = fitted.pop(STATE, None)
        node["fitted"] = self._fitted(fitted, prefix, cls, {})
        if state is not None:
            record, state = record_class(state[RECORD]), dict(self._for_file(state))
            sources = getattr(record, "copied_from", {})
            keys = record.dispensable(state) if hasattr(record, "dispensable") else ()
            spare = {key: state.pop(key) for key in keys}
            node["fitted"][STATE] = self._fitted(state, prefix, cls, sources) | {
                key: self._if_plain(value, prefix + sources[key]) for key, value in spare.items()
            }
        return node

    def _if_plain(self, value: Any, name: str) -> Any:
        """Encode what its owner can make anew, or else leave it out."""
        count = len(self.arrays)
        try:
            return {KIND: "dispensable", "of": self.encode(value, name)}
        except (NoCodecError, TypeError):
            del self.arrays[count:]
            self._places = {key: place for key, place in self._places.items() if place < count}
            return None

    def _fitted(
        self, values: dict[str, Any], prefix: str, owner: type, sources: dict[str, str]
    ) -> dict[str, Any]:
        """Fitted copies take the user's objects from the parameter that they were made of."""
        encoded = {}
        for key in (key for key in values if key not in CACHES):
            try:
                encoded[key] = self.encode(values[key], prefix + sources.get(key, key.strip("_")))
            except NoCodecError as error:
                raise TypeError(
                    f"Cannot save {prefix}{key} of {owner.__name__}: it holds a "
                    f"{type_name(error.args[0])}, which is not plain data. Nothing was written. "
                    "Use arrays, numbers, strings or dates there, or store this model with pickle."
                ) from None
        return encoded

    def _param(self, value: Any, name: str) -> Any:
        try:
            return self.encode(value, name)
        except NoCodecError:
            was = self._supplied.setdefault(name, type_name(value))
        if was != type_name(value):
            raise TypeError(
                f"Cannot save {name}: it stands for both {was} and {type_name(value)}, and load "
                "could take only one. If it was changed after fitting, set it back. Otherwise "
                "store this model with pickle."
            )
        return {KIND: "supplied", "name": name, "was": was, "is_function": is_function(value)}

    def _for_file(self, plain: dict[str, Any]) -> dict[str, Any]:
        convert = is_record(plain) and getattr(record_class(plain[RECORD]), "for_file", None)
        return convert(plain, self._cache) if convert else plain


def _is_estimator(value: Any) -> bool:
    is_object = hasattr(value, "__dict__") and not isinstance(value, type)
    return is_object and hasattr(value, "fit") and not isinstance(value, MetadataRequest)


def _name_of_item(item: Any, name: str) -> str:
    """A step of a Pipeline, or the like, goes by its own name."""
    if type(item) is tuple and len(item) > 1 and type(item[0]) is str and _is_estimator(item[1]):
        return "__".join([*name.split("__")[:-1], item[0]])
    return name
