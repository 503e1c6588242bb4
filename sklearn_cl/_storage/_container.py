"""The file: a prefix, a JSON header, the arrays' bytes, and a SHA-256 of all that."""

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
from ._formats import FORMAT, check_format
from ._records import stored_by

# As in PNG, a transfer in text mode spoils these bytes at once.
_MAGIC = b"\x89SKCL\r\n\x1a"
_PREFIX = struct.Struct("<8sIQ")  # the magic, the format, the header's length
_DIGEST_BYTES = 32
_CHUNK_BYTES = 2**22
PLAIN_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[US][1-9]\d{0,7}|[Mm]8\[\w+\])")


def write_file(path: Path, header: dict[str, Any], arrays: Sequence[Array]) -> None:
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
    with replacing(path) as file:
        for part in (_PREFIX.pack(_MAGIC, FORMAT, len(text)), text):
            digest.update(part)
            file.write(part)
        for array in arrays:
            data = array.ravel("F" if np.isfortran(array) else "C").view(np.uint8).data
            digest.update(data)
            file.write(data)
        file.write(digest.digest())


def read_file(path: Path) -> tuple[dict[str, Any], list[Array]]:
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
            raise damaged(path, "its checksum does not match, so it was cut short or altered")

        _, version, header_bytes = _PREFIX.unpack(prefix)
        file.seek(_PREFIX.size)
        # Whatever a later format changes, its header starts with the version that wrote it.
        writer = re.match(r'{"written_by": "(.*?)"', file.read(100).decode("ascii", "replace"))
        with stored_by(writer[1] if writer else None):
            check_format(version)

        # The header's claims are checked before anything is allocated for them.
        n_bytes -= _PREFIX.size + header_bytes
        if n_bytes < 0:
            raise damaged(path, "its header claims to be longer than the file")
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
            raise damaged(path, f"its header is wrong: {error}") from error


def damaged(path: Path, reason: str) -> ValueError:
    return ValueError(f"{path} is damaged: {reason}. Restore it from a copy.")


def _claimed_bytes(spec: dict[str, Any]) -> int:
    is_shape = all(type(size) is int and size >= 0 for size in spec["shape"])
    if not is_shape or not PLAIN_DTYPE.fullmatch(spec["dtype"]):
        raise ValueError(f"{spec} describes no plain array")
    return math.prod(spec["shape"]) * np.dtype(spec["dtype"]).itemsize


# Replacing a file in one step, so that a crash leaves the old one whole.

if sys.platform != "win32":
    import fcntl


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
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
