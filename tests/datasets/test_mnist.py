import gzip
import struct
from urllib.error import URLError

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_cl.datasets import _mnist, load_fashion_mnist, load_mnist

IMAGES = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 2, 3)
LABELS = np.array([3, 1, 4, 1], dtype=np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write(folder, joint="-", suffix="", pack=bytes):
    for part, rows in (("train", slice(3)), ("t10k", slice(3, 4))):
        (folder / f"{part}-images{joint}idx3-ubyte{suffix}").write_bytes(pack(idx(IMAGES[rows])))
        (folder / f"{part}-labels{joint}idx1-ubyte{suffix}").write_bytes(pack(idx(LABELS[rows])))


def check(loaded):
    X_train, X_test, y_train, y_test = loaded
    assert (X_train.dtype, X_train.shape, X_test.shape) == (np.float32, (3, 6), (1, 6))
    assert_allclose(np.r_[X_train, X_test], IMAGES.reshape(4, 6) / 255, rtol=1e-6)
    assert_array_equal(np.r_[y_train, y_test], LABELS.astype(np.int64), strict=True)


@pytest.mark.parametrize("joint", "-.")
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_reads_a_folder(tmp_path, joint, suffix, pack):
    write(tmp_path, joint, suffix, pack)
    check(load_mnist(tmp_path))
    check(load_fashion_mnist(str(tmp_path)))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>Not found</html>",
        idx(IMAGES[:3])[:10],
        idx(IMAGES[:3])[:-1],
        idx(IMAGES[:3]) + b"\n",
        gzip.compress(idx(IMAGES[:3]), mtime=0)[:-9],
        struct.pack(">HBB3I", 0, 8, 3, *[2**31] * 3),
        idx(IMAGES[:2]),
        idx(LABELS[:3]),
    ],
)
def test_damaged_files_are_named(tmp_path, content):
    write(tmp_path)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(ValueError, match=r"train.*Download (it|them) again"):
        load_mnist(tmp_path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="train-images-idx3-ubyte"):
        load_mnist(tmp_path)


@pytest.mark.parametrize(
    ("load", "name"), [(load_mnist, "mnist_784"), (load_fashion_mnist, "Fashion-MNIST")]
)
def test_without_a_folder_it_asks_openml(monkeypatch, load, name):
    answers = {name: (IMAGES.reshape(4, 6).astype(float), LABELS.astype(str).astype(object))}

    def fetch(name, **_):
        if name not in answers:
            raise URLError("offline")
        return answers.pop(name)

    monkeypatch.setattr(_mnist, "fetch_openml", fetch)
    monkeypatch.setattr(_mnist, "_N_TRAINING_ROWS", 3)
    check(load())
    with pytest.raises(OSError, match="Pass a folder"):
        load()
