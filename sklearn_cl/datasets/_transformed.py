"""Streams in which every task sees the same rows, each through a change of its own."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import ndimage, sparse
from sklearn.utils import check_scalar

from .._utils.rows import to_dense
from .._utils.seeds import draw_seed
from .._utils.tables import read_pair
from .._utils.typing import Array, Pair, Seed, Table
from ._stream import TaskStream, stream_by_rules


def make_permuted_tasks(
    X: Table, y: Any, n_tasks: int = 10, *, random_state: Seed = 0
) -> TaskStream:
    """Shuffle the columns anew for each task after the first, as in Permuted MNIST.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame
        Numeric rows or images. A frame's values move, and its column names stay.
    y : array-like
        The targets, the same in every task.
    n_tasks : int, default=10
        The number of tasks.
    random_state : int, RandomState instance or None, default=0
        Seeds the permutations. The default is fixed, so that two calls on training and
        test rows agree. ``stream.with_data`` agrees whatever the seed.

    Returns
    -------
    stream : TaskStream
        Its ``definition`` has the "permutations".

    Examples
    --------
    >>> from sklearn_cl.datasets import make_permuted_tasks
    >>> train = make_permuted_tasks([[1, 2, 3, 4]], [0], n_tasks=2)
    >>> test = train.with_data([[10, 20, 30, 40]], [0])
    >>> bool((test[1][0] == 10 * train[1][0]).all())
    True
    """
    X, y = read_pair(X, y)
    check_scalar(n_tasks, "n_tasks", Integral, min_val=1)
    rng = np.random.default_rng(draw_seed(random_state))
    width = math.prod(X.shape[1:])
    orders = np.array([np.arange(width)] + [rng.permutation(width) for _ in range(n_tasks - 1)])
    rules = [partial(_permute, order) for order in orders]
    return stream_by_rules(X, y, rules, {"permutations": orders})


def _permute(order: Array, X: Table, y: Any) -> Pair:
    _check_width(X, len(order))
    if sparse.issparse(X):
        return X[:, order], y
    return _like(X, np.asarray(X).reshape(X.shape[0], -1).take(order, axis=1)), y


def make_rotated_tasks(
    X: Table,
    y: Any,
    n_tasks: int | None = None,
    *,
    angles: Sequence[float] | None = None,
    image_shape: tuple[int, ...] | None = None,
) -> TaskStream:
    """Turn the images further for each task, as in Rotated MNIST.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame
        Images, flat or of shape (n_samples, ..., height, width). They are interpolated
        linearly, and corners are filled with zeros.
    y : array-like
        The targets, the same in every task.
    n_tasks : int, default=None
        The angles step evenly from 0° up to, but not including, 180°. None takes 10.
    angles : sequence of float, default=None
        The angle of each task in degrees, anticlockwise, instead of ``n_tasks``.
    image_shape : tuple of int, default=None
        The shape of a flat row, ending in (height, width). None takes it to be square.

    Returns
    -------
    stream : TaskStream
        Its ``definition`` has the "angles" and the "image_shape".

    Examples
    --------
    >>> from sklearn_cl.datasets import make_rotated_tasks
    >>> make_rotated_tasks([[1, 2, 3, 4]], [0], angles=[0, 90])[1][0]
    array([[2., 4., 1., 3.]])
    """
    X, y = read_pair(X, y)
    if angles is not None and n_tasks is not None:
        raise ValueError("Give n_tasks or angles, not both.")
    if angles is None:
        n_tasks = check_scalar(10 if n_tasks is None else n_tasks, "n_tasks", Integral, min_val=1)
        angles = [180 * step / n_tasks for step in range(n_tasks)]
    width = math.prod(X.shape[1:])
    if image_shape is None:
        image_shape = X.shape[1:] if len(X.shape) > 2 else (math.isqrt(width),) * 2
    if len(image_shape) < 2 or math.prod(image_shape) != width:
        raise ValueError(
            f"Rows of {width} values are not images of shape {image_shape}. "
            "Give image_shape=(height, width)."
        )
    shape, angles = tuple(image_shape), [float(angle) for angle in angles]
    rules = [partial(_rotate, angle, shape) for angle in angles]
    return stream_by_rules(X, y, rules, {"angles": angles, "image_shape": shape})


def _rotate(angle: float, shape: tuple[int, ...], X: Table, y: Any) -> Pair:
    _check_width(X, math.prod(shape))
    dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
    images = to_dense(X, dtype).reshape(-1, *shape)
    turned = ndimage.rotate(
        images, angle, axes=(-2, -1), reshape=False, order=1, mode="grid-constant"
    )
    return _like(X, turned), y


def _check_width(X: Table, width: int) -> None:
    if math.prod(X.shape[1:]) != width:
        raise ValueError(f"These tasks are for rows of {width} values, but X has shape {X.shape}.")


def _like(X: Table, values: Array) -> Table:
    """Put new values in a container like X."""
    values = values.reshape(X.shape)
    if hasattr(X, "iloc"):
        return type(X)(values, index=X.index, columns=X.columns)
    if hasattr(X, "schema"):
        return type(X)(values, schema=X.columns, orient="row")
    return type(X)(values) if sparse.issparse(X) else values
