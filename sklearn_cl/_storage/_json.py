"""Between an estimator and a tree of JSON values with a list of arrays.

An object with the key ``"$"`` is an ``"array"``, an ``"estimator"`` with its ``params`` and
``fitted`` state, an object to be ``"supplied"``, or one of the small types in ``_values.py``. One
with the key ``"__record__"`` is an instance of a class that is registered with ``@record``. All
that has been learned is the one record under ``"__state__"`` in ``fitted``. A pickle holds the same
``written_by``, ``format``, ``params`` and ``fitted``, and names one function, ``new_estimator``.
"""

import math
import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from inspect import getmembers, isabstract, isclass, isroutine, signature
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from .._sklearn_compat import CACHES
from .._typing import Array
from ._formats import upgrade
from ._records import (
    RECORD,
    STATE,
    TooNewError,
    estimator_class,
    estimator_name,
    has_plain_state,
    is_record,
    record,
    record_class,
    to_plain,
)
from ._values import CODECS

# From an estimator to a tree of JSON values and a list of arrays.

KIND = "$"
PLAIN_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[US][1-9]\d{0,7}|[Mm]8\[\w+\])")


class NoCodecError(Exception):
    """Holds the value. A parameter like this can be passed to ``load``, but fitted state cannot."""


@cache
def _scikit_learn_classes() -> dict[str, Any]:
    """scikit-learn's own ``all_estimators`` would import torch, which a service can do without."""
    names = (*sklearn.__all__, "feature_extraction.image", "feature_extraction.text")
    modules = (import_module(f"sklearn.{n}") for n in names if find_spec(f"sklearn.{n}"))
    return {
        name: cls
        for module in modules
        for name, cls in getmembers(module, isclass)
        if issubclass(cls, BaseEstimator)
        and not (name.startswith(("_", "Base")) or isabstract(cls))
    }


def known_class(name: str) -> Any:
    """Return the class of this name that ``load`` builds unasked, beside this library's."""
    if name in {"LGBMClassifier", "LGBMRegressor"}:
        return getattr(import_module("lightgbm"), name)
    return _scikit_learn_classes().get(name)


def type_name(value: Any) -> str:
    own = value.__name__ if isinstance(value, np.ufunc) else getattr(value, "__qualname__", None)
    return own or type(value).__qualname__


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
        estimator = estimator._for_file() if has_plain_state(estimator) else estimator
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
            # What the owner can make anew is stored only if it is plain data.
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
        is_function = isroutine(value) or isinstance(value, np.ufunc)
        return {KIND: "supplied", "name": name, "was": was, "is_function": is_function}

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


# From a tree of JSON values back to an estimator, building only known classes.


class ObjectError(ValueError):
    """The file is fine, but the objects at hand do not suit it."""


class Decoder:
    def __init__(self, arrays: Sequence[Array], objects: Mapping[str, Any]) -> None:
        self._arrays, self._objects = arrays, objects
        self._used: set[str] = set()
        self._caches: dict[str, dict[Any, Any]] = {}

    def decode_all(self, root: Any) -> Any:
        missing = {name: was for name, was in _wanted(root) if self._source(name) is None}
        # One of the user's own estimators brings its parameters along.
        missing = {n: w for n, w in missing.items() if not any(map(missing.get, _parents(n)))}
        if missing:
            arguments = ", ".join(f"{name}=<{was}>" for name, was in missing.items())
            raise ObjectError(
                f"This model holds objects of yours, which a file cannot. Pass them in again: "
                f"load(path, {arguments})."
            )
        estimator = self._decode(root)
        unused = sorted(self._objects.keys() - self._used)
        if unused:
            raise ObjectError(
                f"The file holds {unused} itself, or has no such parameters. Leave them out, and "
                "use set_params after loading to change a parameter."
            )
        return estimator

    def _decode(self, node: Any) -> Any:
        if type(node) is list:
            return [self._decode(item) for item in node]
        if type(node) is not dict:
            return node
        match node.get(KIND):
            case None:
                return {key: self._decode(item) for key, item in node.items()}
            case "array":
                return self._arrays[node["index"]]
            case "supplied":
                name, was, value = node["name"], node["was"], self._supplied(node["name"])
                # Only warn, as the function may have been renamed. A module has a check of its
                # own, and what a net has learned does not hang on ``transform``.
                is_free = name.rpartition("__")[2] in {"module", "transform"}
                if node["is_function"] and type_name(value) != was and not is_free:
                    change = f"{name} was {was}, and is now {type_name(value)}."
                    warnings.warn(f"{change} It must compute the same.", UserWarning, stacklevel=2)
                return value
            case "estimator":
                return self._estimator(node)
            case "dispensable":
                try:
                    return self._decode(node["of"])
                except Exception:  # another library's version may fail in any way
                    return None
            case kind if kind in CODECS:
                return CODECS[kind].join(*self._decode(node["of"]))
            case kind:
                raise TooNewError(f"has no kind of value {kind!r}")

    def _estimator(self, node: dict[str, Any]) -> Any:
        if not node["known"]:
            cls = type(self._supplied(node["name"]))
            if cls.__name__ != node["class"]:
                raise ObjectError(f"{node['name']} was a {node['class']}, not a {cls.__name__}.")
        elif "format" in node:
            cls = estimator_class(node["class"])
        elif (cls := known_class(node["class"])) is None:
            raise ObjectError(
                f"scikit-learn {sklearn.__version__} has no {node['class']}. Install the version "
                f"that the model was saved with: {node['fitted'].get('_sklearn_version')}."
            )
        if type(self._objects.get(node["name"])) is cls:  # not needed, but no mistake either
            self._used.add(node["name"])
        estimator = object.__new__(cls)
        params: dict[str, Any] = self._decode(node["params"])
        fitted: dict[str, Any] = self._decode(node["fitted"])
        if has_plain_state(estimator):
            stored = upgrade({"format": node["format"], "params": params, "fitted": fitted})
            if STATE in stored["fitted"]:
                cache = self._caches.setdefault(node["name"], {})
                stored["fitted"][STATE] = _with_code(stored["fitted"][STATE], params, cache)
            estimator.__setstate__(stored)
        elif hasattr(estimator, "__setstate__"):
            # Parameters that the class has gained since take their defaults.
            known = signature(cls).parameters.values() if node["known"] else ()
            defaults = {each.name: each.default for each in known if each.default is not each.empty}
            estimator.__setstate__(defaults | params | fitted)
        else:
            vars(estimator).update(params | fitted)
        return estimator

    def _source(self, name: str) -> str | None:
        return next((each for each in (name, *_parents(name)) if each in self._objects), None)

    def _supplied(self, name: str) -> Any:
        """Return the object of this name, or take it from a supplied estimator that holds it."""
        source = self._source(name)
        if source is not None and source != name:
            params: dict[str, Any] = getattr(self._objects[source], "get_params", dict)()
            if name.removeprefix(f"{source}__") in params:
                self._used.add(source)
                return params[name.removeprefix(f"{source}__")]
        if source != name:
            raise ObjectError(f"This model also needs an object of yours for {name}. Pass it in.")
        self._used.add(name)
        return self._objects[name]


def _with_code(plain: Any, params: dict[str, Any], cache: dict[Any, Any]) -> Any:
    """Let each record take from the parameters what its ``for_file`` left out."""
    if type(plain) is tuple:
        return tuple(_with_code(item, params, cache) for item in plain)
    if not is_record(plain):
        return plain
    plain = {field: _with_code(value, params, cache) for field, value in plain.items()}
    convert = getattr(record_class(plain[RECORD]), "from_file", None)
    try:
        return convert(plain, params, cache) if convert else plain
    except TooNewError:
        raise
    except ValueError as error:
        raise ObjectError(str(error)) from error.__cause__


def _parents(name: str) -> list[str]:
    parts = name.split("__")
    # A module's arguments are the estimator's parameters, not the module's.
    return ["__".join(parts[:n]) for n in range(len(parts) - 1, 0, -1) if parts[n - 1] != "module"]


def _wanted(node: Any) -> list[tuple[str, str]]:
    """List the name and the former type of each object that the caller has to pass in."""
    if type(node) is list:
        return [pair for item in node for pair in _wanted(item)]
    if type(node) is not dict or node.get(KIND) == "dispensable":
        return []
    if node.get(KIND) == "supplied":
        return [(node["name"], node["was"])]
    is_own = node.get(KIND) == "estimator" and not node["known"]
    return ([(node["name"], node["class"])] if is_own else []) + _wanted(list(node.values()))


# Task ids that are objects of the user's own classes, which a file cannot hold.


@record("stand_in")
@dataclass(frozen=True, eq=False, repr=False)
class PrintedId:
    """Equals any object of a class of this name that prints as the original did."""

    class_name: str
    text: str

    def __eq__(self, other: object) -> bool:
        name = other.class_name if isinstance(other, PrintedId) else type(other).__qualname__
        return name == self.class_name and repr(other) == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


def storable_id(task: Hashable) -> Any:
    """Return plain data that equals ``task`` once it is loaded."""
    if isinstance(task, Enum) and task == task.value:
        return storable_id(task.value)
    if isinstance(task, tuple):
        return tuple(map(storable_id, task))
    try:
        Encoder().encode(task, "")
    except NoCodecError:
        if isinstance(task, str):
            return str.__str__(task)
        return to_plain(PrintedId(type(task).__qualname__, repr(task)))
    return task
