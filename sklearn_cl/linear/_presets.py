"""The estimators to start with: the closed form, with its features and its ridge chosen for you."""

from typing import Any

from .._memory import DEFAULT_MAX_MEMORY_BYTES
from .._storage import stored_estimator
from .._utils.typing import Seed
from ._docs import ridge_docs
from ._ridge import ContinualRidge, ContinualRidgeClassifier

_DOCS = ridge_docs(alpha='"auto"', features='"auto"')


@stored_estimator
@_DOCS
class ContinualClassifier(ContinualRidgeClassifier):
    """Classify raw tables or texts that arrive task after task, and keep none of the rows.

    X is a frame or an array of numbers, booleans, categories, dates, text and gaps, or a list
    of strings. New classes, categories and columns may come at any time. The model keeps exact
    sums of fixed nonlinear features, so it forgets nothing: it is the one that all rows so far
    would give together. It is :class:`ContinualRidgeClassifier` with ``features="auto"`` and
    ``alpha="auto"``.

    Parameters
    ----------
    %(parameters)s
    %(class_weight)s

    Attributes
    ----------
    %(classes)s
    coef_ : ndarray of shape (n_classes, n_components), or (n_components,) for two classes
        The weights on ``features_``.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts.
    %(attributes)s

    Examples
    --------
    >>> from sklearn_cl import ContinualClassifier
    >>> model = ContinualClassifier(random_state=0)
    >>> model = model.partial_fit(["my card is lost", "I want a refund"], ["card", "refund"], "may")
    >>> model = model.partial_fit(["change my address"], ["address"], "june")
    >>> model.predict(["Lost card!", "new address"]).tolist()
    ['card', 'address']
    """

    def __init__(
        self,
        *,
        penalty: str | None = "auto",
        lam: float = 1.0,
        sketch_size: int | None = None,
        sketch: str = "gaussian",
        damping: float | str = "auto",
        alpha: float | str = "auto",
        decay: float = 1.0,
        fit_intercept: bool = True,
        features: Any = "auto",
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        super().__init__(
            penalty=penalty,
            lam=lam,
            sketch_size=sketch_size,
            sketch=sketch,
            damping=damping,
            alpha=alpha,
            decay=decay,
            fit_intercept=fit_intercept,
            features=features,
            keep_snapshots=keep_snapshots,
            max_memory_bytes=max_memory_bytes,
            random_state=random_state,
            verbose=verbose,
            class_weight=class_weight,
        )


@stored_estimator
@_DOCS
class ContinualRegressor(ContinualRidge):
    """Predict numbers from raw tables or texts that arrive task after task, and keep no rows.

    X is a frame or an array of numbers, booleans, categories, dates, text and gaps, or a list
    of strings. New categories and columns may come at any time. The model keeps exact sums of
    fixed nonlinear features, so it forgets nothing: it is the one that all rows so far would
    give together. It is :class:`ContinualRidge` with ``features="auto"`` and ``alpha="auto"``.

    Parameters
    ----------
    %(parameters)s

    Attributes
    ----------
    coef_ : ndarray of shape (n_components,) or (n_targets, n_components)
        The weights on ``features_``.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept.
    n_outputs_ : int
        The number of targets.
    noise_variance_ : float or ndarray of shape (n_targets,)
        The variance of the noise that ``return_std`` assumes.
    %(attributes)s

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_cl import ContinualRegressor
    >>> may = pd.DataFrame({"town": ["Ayr", "Rye"] * 20, "area": range(40, 80)})
    >>> june = may.assign(town="Ely", garden=True)
    >>> model = ContinualRegressor(random_state=0).partial_fit(may, 2 * may["area"], "may")
    >>> model = model.partial_fit(june, 2 * june["area"] + 50, "june")
    >>> model.predict(pd.concat([may[10:11], june[10:11]])).round()
    array([100., 150.])
    """

    def __init__(
        self,
        *,
        penalty: str | None = "auto",
        lam: float = 1.0,
        sketch_size: int | None = None,
        sketch: str = "gaussian",
        damping: float | str = "auto",
        alpha: float | str = "auto",
        decay: float = 1.0,
        fit_intercept: bool = True,
        features: Any = "auto",
        keep_snapshots: bool | str = "auto",
        max_memory_bytes: float = DEFAULT_MAX_MEMORY_BYTES,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            penalty=penalty,
            lam=lam,
            sketch_size=sketch_size,
            sketch=sketch,
            damping=damping,
            alpha=alpha,
            decay=decay,
            fit_intercept=fit_intercept,
            features=features,
            keep_snapshots=keep_snapshots,
            max_memory_bytes=max_memory_bytes,
            random_state=random_state,
            verbose=verbose,
        )
