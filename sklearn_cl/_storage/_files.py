"""``save`` and ``load``. A file is a prefix, a JSON header, the arrays' bytes and a SHA-256."""

import hashlib
import json
import math
import os
import re
import shutil
import struct
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._typing import Array
from .._version import __version__
from ._formats import FORMAT, check_format
from ._json import PLAIN_DTYPE, Decoder, Encoder, ObjectError
from ._records import TooNewError, estimator_name, stored_by

if sys.platform != "win32":
    import fcntl

# As in PNG, a transfer in text mode spoils these bytes at once.
_MAGIC = b"\x89SKCL\r\n\x1a"
_PREFIX = struct.Struct("<8sIQ")  # the magic, the format, the header's length
_DIGEST_BYTES = 32
_CHUNK_BYTES = 2**22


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
    _write_file(Path(path), header, encoder.arrays)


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
    header, arrays = _read_file(path)
    try:
        with stored_by(header.get("written_by")):
            estimator = Decoder(arrays, objects).decode_all(header["estimator"])
    except TooNewError:
        raise
    except ObjectError as error:
        raise ValueError(str(error)) from error.__cause__
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as e:
        raise _damaged(path, f"it describes no known model ({type(e).__name__}: {e})") from e
    if estimator_name(estimator) is None:
        raise _damaged(path, "it holds no estimator of this library")
    return estimator


def _write_file(path: Path, header: dict[str, Any], arrays: Sequence[Array]) -> None:
    specs = [
        {
            "dtype": array.dtype.str,
            "shape": array.shape,
            "order": "F" if np.isfortran(array) else "C",
        }
        for array in arrays
    ]
    text = json.dumps(header | {"arrays": specs}, allow_nan=False).encode()
    digest = hashlib.sha256()
    with _replacing(path) as file:
        for part in (_PREFIX.pack(_MAGIC, FORMAT, len(text)), text):
            digest.update(part)
            file.write(part)
        for array in arrays:
            data = array.ravel("F" if np.isfortran(array) else "C").view(np.uint8).data
            digest.update(data)
            file.write(data)
        file.write(digest.digest())


def _read_file(path: Path) -> tuple[dict[str, Any], list[Array]]:
    """Return the header and the arrays, once the file is known to be whole."""
    with path.open("rb") as file:
        prefix = file.read(_PREFIX.size)
        if not prefix or not _MAGIC.startswith(prefix[: len(_MAGIC)]):
            raise ValueError(
                f"{path} was not written by sklearn_cl.save: it starts with {prefix[:8]!r}. If it "
                "is a pickle that you trust, open it with pickle or joblib."
            )
        n_bytes = os.fstat(file.fileno()).st_size - _DIGEST_BYTES
        digest = hashlib.sha256()
        file.seek(0)
        for start in range(0, n_bytes, _CHUNK_BYTES):
            digest.update(file.read(min(_CHUNK_BYTES, n_bytes - start)))
        if n_bytes < _PREFIX.size or digest.digest() != file.read():
            raise _damaged(path, "its checksum does not match, so it was cut short or altered")

        _, version, header_bytes = _PREFIX.unpack(prefix)
        file.seek(_PREFIX.size)
        # Whatever a later format changes, its header starts with the version that wrote it.
        writer = re.match(r'{"written_by": "(.*?)"', file.read(100).decode("ascii", "replace"))
        with stored_by(writer[1] if writer else None):
            check_format(version)

        # The header's claims are checked before anything is allocated for them.
        n_bytes -= _PREFIX.size + header_bytes
        if n_bytes < 0:
            raise _damaged(path, "its header claims to be longer than the file")
        file.seek(_PREFIX.size)
        try:
            header = json.loads(file.read(header_bytes))
            claimed = sum(map(_claimed_bytes, header["arrays"]))
            if claimed != n_bytes:
                raise ValueError(f"it claims {claimed:,} bytes of arrays, and holds {n_bytes:,}")
            arrays = []
            for spec in header["arrays"]:
                flat = np.empty(math.prod(spec["shape"]), spec["dtype"])
                file.readinto(flat.view(np.uint8).data)
                flat = flat.astype(flat.dtype.newbyteorder("="), copy=False)
                arrays.append(flat.reshape(spec["shape"], order=spec["order"]))
            return header, arrays
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise _damaged(path, f"its header is wrong: {error}") from error


def _damaged(path: Path, reason: str) -> ValueError:
    return ValueError(f"{path} is damaged: {reason}. Restore it from a copy.")


def _claimed_bytes(spec: dict[str, Any]) -> int:
    is_shape = all(type(size) is int and size >= 0 for size in spec["shape"])
    if not is_shape or not PLAIN_DTYPE.fullmatch(spec["dtype"]):
        raise ValueError(f"{spec} describes no plain array")
    return math.prod(spec["shape"]) * np.dtype(spec["dtype"]).itemsize


# Replacing a file in one step, so that a crash leaves the old one whole.


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside ``path``, and take its place only once everything is on the disk."""
    path = path.resolve()  # a link goes on pointing to the model
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist. Create it.")
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot save to {path}, which is not a plain file. Name a file.")
    stem = f".{path.name[:40]}"
    _clear_leftovers(path.parent, stem)
    with ExitStack() as stack:
        while True:  # another save may take the file for a leftover before it is locked
            temporary = path.with_name(f"{stem}.{uuid.uuid4().hex}.tmp")
            stack.callback(temporary.unlink, missing_ok=True)
            file = stack.enter_context(temporary.open("xb"))
            with suppress(OSError):  # not every file system has locks
                _lock(file, wait=True)
            if temporary.exists():
                break
        if path.exists():
            shutil.copymode(path, temporary)
        yield file
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "win32":  # it renames no open file
            file.close()
        os.replace(temporary, path)
    with suppress(OSError):  # Windows cannot open a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _clear_leftovers(folder: Path, stem: str) -> None:
    """Delete what killed saves have left. The file of a save under way is locked, and stays."""
    pattern = re.compile(rf"{re.escape(stem)}\.[0-9a-f]{{32}}\.tmp")
    for leftover in folder.glob(".*.tmp"):
        if not pattern.fullmatch(leftover.name):
            continue
        with suppress(OSError), ExitStack() as stack:
            if sys.platform != "win32":  # there, an open file cannot be deleted
                _lock(stack.enter_context(leftover.open("rb")), wait=False)
            leftover.unlink()


def _lock(file: BinaryIO, *, wait: bool) -> None:
    """The system lets go of the lock when the file is closed, or its process dies."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
