"""Loaders for MNIST and Fashion-MNIST."""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path
from typing import TypeAlias

import numpy as np
from sklearn.datasets import fetch_openml

from .._typing import Array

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


# A reader for IDX, the file format of MNIST.

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP_MAGIC = b"\x1f\x8b"


def read_idx(path: Path) -> Array:
    """Read one array from an IDX file, gzipped or not whatever its name says."""

    def damaged(reason: str) -> ValueError:
        return ValueError(f"{path} is not a whole IDX file: {reason}. Download it again.")

    content = path.read_bytes()
    if content.startswith(_GZIP_MAGIC):
        try:
            content = gzip.decompress(content)
        except (EOFError, OSError, zlib.error) as error:
            raise damaged(f"it cannot be unzipped ({error})") from error

    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _DTYPES:
        raise damaged(f"it starts with {content[:4]!r}")
    dtype, n_axes = np.dtype(_DTYPES[content[2]]), content[3]
    start = 4 + 4 * n_axes
    if not 1 <= n_axes <= 4 or len(content) < start:
        raise damaged("its header is cut short or names an impossible number of axes")
    shape = struct.unpack_from(f">{n_axes}I", content, 4)
    if not all(shape) or len(content) - start != math.prod(shape) * dtype.itemsize:
        raise damaged(
            f"its header gives the shape {shape}, but {len(content) - start} bytes follow"
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape)
