"""The parts of public docstrings that recur, written once."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)
Function = TypeVar("Function", bound=Callable[..., Any])

# For classes: the constructors' parameters, and the fitted attributes.

_COMMON = {
    "lam": """
    lam : float, default=1.0
        λ, the weight of the penalty. At 1, old rows count as much as new ones under a curvature.
        Under "l2", "si" and "mas", search by factors of 10. At 0 nothing is protected.
    """,
    "decay": """
    decay : float in [0, 1], default=1.0
        H is multiplied by it when a task starts, and at each call without a task id.
        1 remembers everything.
    """,
    "bookkeeping": """
    keep_snapshots : bool or "auto", default="auto"
        Whether to keep the weights after each task, for the ``staged_`` methods. "auto"
        keeps them in ``fit``, and drops them when ``partial_fit`` starts a task.
    max_memory_bytes : float, default=8 GiB
        A call that would take ``memory_bytes_`` past this is refused before it trains.
        Working memory is a few times the stored size.
    random_state : int, RandomState instance or None, default=None
        Read at the first call. None takes fresh entropy, not numpy's global state.
    verbose : int, default=0
        Whether to show progress bars.
    """,
    "class_weight": """
    class_weight : dict or "balanced", default=None
        A weight per label, 1 where there is none. It may name classes yet to come. "balanced"
        lets every class count equally, by its share of the whole stream.
    """,
    "classes": """
    classes_ : ndarray of shape (n_classes,)
        The labels met or declared so far, sorted. Those of a multilabel target are the names
        or positions of its columns, in order of arrival.
    """,
    "fitted": """
    tasks_ : list
        The task ids, in the order learned.
    memory_bytes_ : int
        The size of what is kept to remember old tasks, without weights and snapshots.
    estimated_forgetting_ : float
        ½·ΔᵀHΔ for the last call's change of weights Δ: the rise in the old rows' summed loss
        that the penalty predicts, in the objective's units. It is NaN without a curvature, and
        only a distance under "l2". A net that has rehearsed measures it on drawn rows.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.
    """,
}


def shared_docs(**sections: str) -> Callable[[Class], Class]:
    """Make a class decorator that fills ``%(name)s`` from ``sections`` and the common ones."""
    common = {name: text.strip() for name, text in _COMMON.items()}
    texts = common | {name: text.strip() % common for name, text in sections.items()}

    def fill(cls: Class) -> Class:
        if cls.__doc__:
            # Python 3.13 strips the indentation of docstrings, but not that of these texts.
            indent = "    " if "\n    Parameters" in cls.__doc__ else ""
            cls.__doc__ %= {k: text.replace("\n    ", "\n" + indent) for k, text in texts.items()}
        return cls

    return fill


# For methods and functions: their arguments, and what they return.

_ARGUMENTS = """
X : {array-like, sparse matrix} of shape (n_samples, n_features)
    The rows.
y : array-like of shape (n_samples,) or (n_samples, n_targets)
    The labels, or for a regressor one or several targets. None takes them from a torch Dataset
    whose items are pairs (x, y).
task_id : scalar or array-like of shape (n_samples,)
    The task of all rows or of each. A new id starts a task, and a known one adds rows to it.
    Calls without an id share one task, which decays at every call. Within a call, numbers and
    dates are learned in ascending order, ordered categoricals in their order, and strings as
    they appear.
classes : array-like of shape (n_classes,)
    Never required. Once it is given, a label outside it is an error.
sample_weight : array-like of shape (n_samples,)
    A row of weight 2 counts as that row twice.
mapping : dict
    From an old label to its new one, or to None to retire it. Other labels stay.
coverage : float
    The share of new targets that the intervals are to hold, between 0 and 1.
quantiles : array-like of shape (n_quantiles,)
    Each between 0 and 1, such as ``[0.1, 0.5, 0.9]``.
"""

_RESULTS = """
self : object
    The estimator, unchanged if the call failed.
labels : ndarray of shape (n_samples,) or (n_samples, n_labels)
    The labels, or for a multilabel target 0 and 1 in the order of ``classes_``.
predictions : ndarray of shape (n_samples,) or (n_samples, n_targets)
    The predicted targets.
probabilities : ndarray of shape (n_samples, n_classes)
    Columns follow ``classes_``.
scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
    Columns follow ``classes_``. With two classes there is one score per row, positive for
    ``classes_[1]``. For a multilabel target, a label applies where its score is positive.
staged_predictions : iterator of ndarray
    One array of labels or targets per entry of ``tasks_``.
staged_probabilities : iterator of ndarray
    One array per entry of ``tasks_``. Columns follow the final ``classes_``, and a class that
    had not yet arrived has probability 0.
staged_scores : iterator of ndarray
    One array per entry of ``tasks_``. Columns follow the final ``classes_``, and a class that
    had not yet arrived scores below all that had.
intervals : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
    The lower and the upper end.
values : ndarray of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
    In the order of ``quantiles``.
novelty : ndarray of shape (n_samples,)
    Higher for stranger rows.
report : DriftReport
    Whether the inputs have moved or the error has risen, and in which columns.
"""


def documented(
    returns: str | None = None, *, arguments: str = "", results: str = ""
) -> Callable[[Function], Function]:
    """Make a decorator that completes a docstring with the shared entries.

    Each parameter that the docstring does not describe gets the entry of its name, with the
    default from the signature. ``returns`` names the entry that makes the section Returns.
    ``arguments`` and ``results`` are more entries in numpydoc's form, which win over those above.
    """

    def complete(function: Function) -> Function:
        if function.__doc__ is None:  # python -OO
            return function
        summary, *parts = re.split(r"\n\n([A-Z][\w ]+)\n-+\n", inspect.cleandoc(function.__doc__))
        sections = dict(zip(parts[::2], parts[1::2], strict=True))
        own = _entries(sections.pop("Parameters", ""))
        shared = _entries(_ARGUMENTS) | _entries(arguments)

        entries = []
        for name, parameter in inspect.signature(function).parameters.items():
            if name in own:
                entries.append(own[name])
            elif name not in {"self", "cls"}:
                has_default = parameter.default is not parameter.empty
                default = f", default={parameter.default!r}" if has_default else ""
                entries.append(shared[name].replace("\n", default.replace("'", '"') + "\n", 1))

        first = {"Parameters": "\n".join(dict.fromkeys(entries))}
        if returns is not None:
            first["Returns"] = (_entries(_RESULTS) | _entries(results))[returns]
        function.__doc__ = summary + "".join(
            f"\n\n{title}\n{'-' * len(title)}\n{text}"
            for title, text in (first | sections).items()
            if text
        )
        return function

    return complete


def _entries(section: str) -> dict[str, str]:
    """Cut the text of a numpydoc section into its entries, under each name that they describe."""
    entries = re.split(r"\n(?=\S)", textwrap.dedent(section).strip())
    return {
        name.strip("* "): entry
        for entry in entries
        for name in re.split(r" :|\n", entry)[0].split(",")
    }
