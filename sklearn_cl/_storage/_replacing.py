"""Replacing a file in one step, so that a crash leaves the old one whole."""

import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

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
