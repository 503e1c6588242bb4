"""Descriptions of the parameters that the closed-form estimators share."""

from .._utils.docstrings import shared_docs

_PARAMETERS = """
    penalty : {"auto", "exact", "lowrank", "sketch", "ewc", "layerwise", "l2", "none"} or None, \
default="auto"
        How H is stored. For D features, "exact" keeps at most D² floats, "lowrank"
        (s + 1)·D, "sketch" s·D per task, "ewc" D and the others next to none. "auto" is
        "exact", or "lowrank" if ``sketch_size`` is set or D exceeds 16,384. If that would
        exceed ``max_memory_bytes``, it takes the best form that does not.
    %(lam)s
    sketch_size : int, default=None
        s, for "sketch" and "lowrank". None takes 400, or fewer if s·D floats would
        exceed 128 MiB.
    sketch : {"gaussian", "count"}, default="gaussian"
        The kind of random matrix, for "sketch".
    damping : float or "auto", default="auto"
        Each old row adds ``damping``·I to H, which protects the directions that a sketch
        misses. "auto" spreads evenly what "sketch" left out, and a part of what "lowrank"
        left out when new classes arrive. It is 0 for the other penalties.
    alpha : float or "auto", default=1.0
        α, the ridge, as in :class:`sklearn.linear_model.Ridge`. Under the exact penalty,
        "auto" chooses it from the sums of all rows so far, by a guarded form of
        cross-validation. Small calls keep the last choice until a fifth of the rows are new.
        With :class:`TableFeatures` or :class:`TextFeatures` it goes by the evidence instead,
        and for a table learns which columns and kinds of feature matter. A classifier's outputs
        are then read as a linear discriminant, except for a table of more than 20 classes.
    %(decay)s
    fit_intercept : bool, default=True
        Whether to fit an intercept, on which there is no ridge.
    features : "auto" or transformer, default=None
        Maps X to the features. "auto" is :class:`TextFeatures` for a sequence of strings, and
        otherwise :class:`TableFeatures`, which goes on taking new categories and columns. A copy
        of any other transformer is fitted on the first call and frozen. It gets frames and text
        as they are, in blocks of rows. Where its ``random_state`` is None it is seeded from the
        estimator's. None takes X as it is.
    %(bookkeeping)s
    """
_ATTRIBUTES = """
    penalty_ : str
        The penalty in use, with "auto" resolved.
    alpha_ : float
        The α of the last call.
    features_ : transformer or None
        The fitted copy of ``features``. Table features are scaled by how much they matter, so
        that ``coef_`` and ``alpha_`` apply to them.
    %(fitted)s
    """


ridge_docs = shared_docs(parameters=_PARAMETERS, attributes=_ATTRIBUTES)
