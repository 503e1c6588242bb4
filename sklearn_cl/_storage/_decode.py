"""From a tree of JSON values back to an estimator, building only known classes."""

import warnings
from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

import sklearn

from .._utils.typing import Array
from ._encode import KIND, known_class, type_name
from ._formats import upgraded
from ._registry import estimator_class, record_class
from ._state import RECORD, STATE, has_plain_state, is_record
from ._values import CODECS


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
                return self._noting_change(node, self._supplied(node["name"]))
            case "estimator":
                return self._estimator(node)
            case "dispensable":
                try:
                    return self._decode(node["of"])
                except Exception:  # another library's version may fail in any way
                    return None
            case kind:
                return CODECS[kind].join(*self._decode(node["of"]))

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
            stored = upgraded({"format": node["format"], "params": params, "fitted": fitted})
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

    def _noting_change(self, node: dict[str, Any], value: Any) -> Any:
        """Only warn, as the function may have been renamed. A module has a check of its own."""
        name, was = node["name"], node["was"]
        if node["is_function"] and type_name(value) != was and not name.endswith("module"):
            message = f"{name} was {was}, and is now {type_name(value)}. It must compute the same."
            warnings.warn(message, UserWarning, stacklevel=2)
        return value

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
