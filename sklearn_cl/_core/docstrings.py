"""Descriptions of the parameters that several families share, written once."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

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
