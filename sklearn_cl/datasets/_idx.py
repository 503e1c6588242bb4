"""A reader for IDX, the file format of MNIST."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from .._utils.typing import Array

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
