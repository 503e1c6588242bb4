"""Loaders for MNIST and Fashion-MNIST."""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
from sklearn.datasets import fetch_openml

from .._utils.typing import Array
from ._idx import read_idx

Folder: TypeAlias = str | os.PathLike[str] | None
Split: TypeAlias = tuple[Array, Array, Array, Array]

# OpenML stacks the training rows on top of the test rows.
_N_TRAINING_ROWS = 60_000


def load_mnist(folder: Folder = None) -> Split:
    """Load MNIST, the handwritten digits of LeCun, Cortes and Burges.

    Parameters
    ----------
    folder : str or path, default=None
        A folder with the four IDX files, gzipped or not. None downloads from OpenML into
        scikit-learn's cache.

    Returns
    -------
    X_train, X_test : ndarray of shape (n_samples, 784)
        Pixels divided by 255, in float32.
    y_train, y_test : ndarray of shape (n_samples,)
        The digits.

    Examples
    --------
    >>> from sklearn_cl.datasets import load_mnist
    >>> X_train, X_test, y_train, y_test = load_mnist()  # doctest: +SKIP
    >>> X_train.shape, X_test.shape  # doctest: +SKIP
    ((60000, 784), (10000, 784))
    """
    return _load(folder, openml_name="mnist_784")


def load_fashion_mnist(folder: Folder = None) -> Split:
    """Load Fashion-MNIST, the clothing images of Xiao, Rasul and Vollgraf.

    Parameters
    ----------
    folder : str or path, default=None
        A folder with the four IDX files, gzipped or not. None downloads from OpenML into
        scikit-learn's cache.

    Returns
    -------
    X_train, X_test : ndarray of shape (n_samples, 784)
        Pixels divided by 255, in float32.
    y_train, y_test : ndarray of shape (n_samples,)
        The kinds of clothing, from 0 to 9.

    Examples
    --------
    >>> from sklearn_cl.datasets import load_fashion_mnist
    >>> X_train, X_test, y_train, y_test = load_fashion_mnist()  # doctest: +SKIP
    >>> X_train.shape, X_test.shape  # doctest: +SKIP
    ((60000, 784), (10000, 784))
    """
    return _load(folder, openml_name="Fashion-MNIST")


def _load(folder: Folder, openml_name: str) -> Split:
    if folder is None:
        X_train, X_test, y_train, y_test = _download(openml_name)
    else:
        X_train, y_train = _read_part(Path(folder).expanduser(), "train")
        X_test, y_test = _read_part(Path(folder).expanduser(), "t10k")
    return (
        X_train.astype(np.float32) / 255,
        X_test.astype(np.float32) / 255,
        y_train.astype(np.int64),
        y_test.astype(np.int64),
    )


def _download(name: str) -> Split:
    try:
        X, y = fetch_openml(name, version=1, return_X_y=True, as_frame=False, parser="liac-arff")
    except OSError as error:
        raise OSError(
            f"Could not download {name} from OpenML ({error}). Pass a folder with its IDX files."
        ) from error
    return X[:_N_TRAINING_ROWS], X[_N_TRAINING_ROWS:], y[:_N_TRAINING_ROWS], y[_N_TRAINING_ROWS:]


def _read_part(folder: Path, part: str) -> tuple[Array, Array]:
    images = read_idx(_find(folder, f"{part}-images", "idx3-ubyte"))
    labels = read_idx(_find(folder, f"{part}-labels", "idx1-ubyte"))
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise ValueError(
            f"The {part} files in {folder} do not belong together: the images have shape "
            f"{images.shape} and the labels {labels.shape}. Download them again."
        )
    return images.reshape(len(images), -1), labels


def _find(folder: Path, stem: str, kind: str) -> Path:
    # Unzipping tools restore the name stored in the archive, which has a dot before "idx".
    for name in (f"{stem}{joint}{kind}{suffix}" for joint in "-." for suffix in ("", ".gz")):
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(
        f"{folder} has no file {stem}-{kind} or {stem}-{kind}.gz. Give the folder that holds "
        "the four IDX files, or none to download from OpenML."
    )
