"""From a tree of JSON values back to an estimator, building only known classes."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._typing import Array
from ._encode import KIND, scikit_learn_classes
from ._schema import estimator_class
from ._state import RECORD, Storable, from_plain, upgraded
from ._values import CODECS


class ObjectError(ValueError):
    """The file is fine, but the objects passed to ``load`` do not suit it."""


class Decoder:
    def __init__(self, arrays: Sequence[Array], objects: Mapping[str, Any]) -> None:
        self._arrays, self._objects = arrays, objects
        self._used: set[str] = set()
        self._skeletons: dict[str, Any] = {}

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
                return self._supplied(node["name"])
            case "estimator":
                return self._estimator(node)
            case kind:
                return CODECS[kind].join(*self._decode(node["of"]))

    def _estimator(self, node: dict[str, Any]) -> Any:
        if not node["known"]:
            cls = type(self._supplied(node["name"]))
            if cls.__name__ != node["class"]:
                raise ObjectError(f"{node['name']} was a {node['class']}, not a {cls.__name__}.")
        elif "format" in node:
            cls = estimator_class(node["class"])
        else:
            cls = scikit_learn_classes()[node["class"]]
        estimator = object.__new__(cls)
        params: dict[str, Any] = self._decode(node["params"])
        fitted: dict[str, Any] = self._decode(node["fitted"])
        if isinstance(estimator, Storable):
            state = upgraded({"format": node["format"], "params": params, "fitted": fitted})
            self._rebuild_modules(state, node["name"])
            estimator.__setstate__(state)
        elif hasattr(estimator, "__setstate__"):
            estimator.__setstate__(params | fitted)
        else:
            vars(estimator).update(params | fitted)
        return estimator

    def _rebuild_modules(self, state: dict[str, Any], name: str) -> None:
        fitted, params = state["fitted"], state["params"]
        for record in (fitted.get("model"), *fitted.get("snapshots", ())):
            if type(record) is dict and record.get(RECORD) == "own_net":
                from ..neural._stored import check_fingerprint, rebuild_module

                try:
                    if name not in self._skeletons:
                        self._skeletons[name] = rebuild_module(from_plain(record), params)
                    record["skeleton"] = self._skeletons[name]
                    check_fingerprint(from_plain(record), record["outputs"])
                except (RuntimeError, TypeError, ValueError) as error:
                    message = f"This is not the module that the model was saved with: {error}"
                    raise ObjectError(message) from error

    def _source(self, name: str) -> str | None:
        return next((each for each in (name, *_parents(name)) if each in self._objects), None)

    def _supplied(self, name: str) -> Any:
        """Return the object of this name, or take it from a supplied estimator that holds it."""
        source = self._source(name)
        if source is not None and source != name:
            params = getattr(self._objects[source], "get_params", dict)()
            if name.removeprefix(f"{source}__") in params:
                self._used.add(source)
                return params[name.removeprefix(f"{source}__")]
        if source != name:
            raise ObjectError(f"This model also needs an object of yours for {name}. Pass it in.")
        self._used.add(name)
        return self._objects[name]


def _parents(name: str) -> list[str]:
    parts = name.split("__")
    # A module's arguments are the estimator's parameters, not the module's.
    return ["__".join(parts[:n]) for n in range(len(parts) - 1, 0, -1) if parts[n - 1] != "module"]


def _wanted(node: Any) -> list[tuple[str, str]]:
    """List the name and the former type of each object that the caller has to pass in."""
    if type(node) is list:
        return [pair for item in node for pair in _wanted(item)]
    if type(node) is not dict:
        return []
    if node.get(KIND) == "supplied":
        return [(node["name"], node["was"])]
    is_own = node.get(KIND) == "estimator" and not node["known"]
    return ([(node["name"], node["class"])] if is_own else []) + _wanted(list(node.values()))
