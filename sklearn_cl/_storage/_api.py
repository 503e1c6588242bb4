"""``save`` and ``load``."""

import os
from pathlib import Path
from typing import Any

from .._version import __version__
from ._container import damaged, read_file, write_file
from ._json import Decoder, Encoder, ObjectError
from ._records import TooNewError, estimator_name, stored_by


def save(estimator: Any, path: str | os.PathLike[str], *, predict_only: bool = False) -> None:
    """Store an estimator in one file that holds no code, and that later releases can open.

    The file is replaced in one step, so a crash leaves the old one whole. A parameter that is
    code, such as a module, a function or a callback, is left out and passed to ``load`` again.
    The weights of ``module``, and a transformer's fitted attributes, are stored.

    Parameters
    ----------
    estimator : estimator of this library
        Fitted or not. Put a Pipeline into a ``TaskSequence``.
    path : str or path-like
        The file to write.
    predict_only : bool, default=False
        Whether to leave out the stand-ins of a ``ContinualClassifier`` or ``ContinualRegressor``.
        Such a file is for serving: it predicts and explains, and cannot go on learning.

    Raises
    ------
    TypeError
        If some fitted state is not plain data. The error names it, and nothing is written.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn_cl import ContinualRidge, load, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(ContinualRidge().fit([[0], [1]], [0, 1], task_id="may"), f"{folder}/model.skcl")
    ...     load(f"{folder}/model.skcl").tasks_
    ['may']
    """
    if estimator_name(estimator) is None:
        raise TypeError(
            f"save(estimator, path) takes one of this library's estimators, not a "
            f"{type(estimator).__name__}. For a search, save its best_estimator_. Fit a Pipeline "
            "inside a TaskSequence, and store a subclass with pickle."
        )
    encoder = Encoder()
    try:
        root = encoder.encode(estimator._for_serving() if predict_only else estimator, "")
    except TypeError as error:
        if predict_only:
            raise TypeError(
                "predict_only=True must store the fitted estimator, and this one's state is not "
                "plain data, as with forests and HistGradientBoosting. Save the whole model, or "
                "refit it with the default learner, LightGBM or a linear model."
            ) from error
        raise
    header = {"written_by": __version__, "estimator": root}
    write_file(Path(path), header, encoder.arrays)


def load(path: str | os.PathLike[str], /, **objects: Any) -> Any:
    """Open a file that ``save`` wrote. The estimator can predict, and go on learning.

    Only this library's, scikit-learn's and LightGBM's estimators are built, and those passed in.

    Parameters
    ----------
    path : str or path-like
        The file.
    **objects
        The parameters that are code, under the names that ``set_params`` takes, such as
        ``module=MyNet`` or ``features=MyTransformer()``. If any are missing, the error lists
        them. A function, or an encoder that a transformer holds, must be the same as before.
        For a ``TaskSequence``, pass ``estimator=pipeline`` or ``estimator__net__module=MyNet``.
        ``callbacks=None`` drops a net's callbacks.

    Returns
    -------
    estimator : estimator
        As it was saved.

    Raises
    ------
    ValueError
        If the file is damaged, foreign or from a newer release, or an object does not suit it.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> from sklearn.preprocessing import FunctionTransformer
    >>> from sklearn_cl import ContinualRidge, load, save
    >>> model = ContinualRidge(features=FunctionTransformer(np.square), alpha=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model.fit([[1], [2]], [1, 4]), f"{folder}/model.skcl")
    ...     load(f"{folder}/model.skcl", features__func=np.square).predict([[3]]).round(6)
    array([9.])
    """
    path = Path(path)
    header, arrays = read_file(path)
    try:
        with stored_by(header.get("written_by")):
            estimator = Decoder(arrays, objects).decode_all(header["estimator"])
    except TooNewError:
        raise
    except ObjectError as error:
        raise ValueError(str(error)) from error.__cause__
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as e:
        raise damaged(path, f"it describes no known model ({type(e).__name__}: {e})") from e
    if estimator_name(estimator) is None:
        raise damaged(path, "it holds no estimator of this library")
    return estimator
