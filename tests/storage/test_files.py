"""Damaged files get a clear error, and a crash damages none."""

import gzip
import hashlib
import json
import os
import pickle
import signal
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored_models import FOLDER

from sklearn_cl import ContinualRidge, load, save
from sklearn_cl.datasets._mnist import read_idx

WHOLE = (FOLDER / "format-1" / "lowrank.skcl").read_bytes()
MAGIC, _, LENGTH = struct.unpack_from("<8sIQ", WHOLE)
HEADER, ARRAYS = WHOLE[20 : 20 + LENGTH].decode(), WHOLE[20 + LENGTH : -32]
IDX = b"\0\0\x08\x02" + struct.pack(">2I", 3, 4) + bytes(range(12))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "file"


def sealed(header=HEADER, version=1, length=None):
    """Return a file whose checksum is right, whatever its header says."""
    text = header.encode()
    content = struct.pack("<8sIQ", MAGIC, version, length or len(text)) + text + ARRAYS
    return content + hashlib.sha256(content).digest()


@st.composite
def spliced(draw, content):
    start = draw(st.integers(0, len(content)))
    stop = draw(st.sampled_from([start, start + 1, start + 8, len(content)]))
    return content[:start] + draw(st.binary(max_size=8)) + content[stop:]


@given(content=spliced(WHOLE).filter(WHOLE.__ne__))
def test_any_change_to_a_model_file_is_noticed(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"is damaged|not written by"):
        load(path)


@given(data=st.data())
def test_a_wrong_header_under_a_right_checksum_gives_a_model_or_a_value_error(path, data):
    header = node = json.loads(HEADER)
    while True:
        key = data.draw(st.sampled_from(list(node if type(node) is dict else range(len(node)))))
        if type(node[key]) not in {dict, list} or not node[key] or not data.draw(st.integers(0, 5)):
            break
        node = node[key]
    node[key] = data.draw(st.sampled_from([None, -1, 10**18, "", "tuple", [], {}, {"$": "array"}]))
    path.write_bytes(sealed(json.dumps(header)))
    try:
        outcome = type(load(path)).__name__
    except ValueError as error:
        outcome = str(error)
    expected = "ContinualRidgeClassifier", "damaged", "of yours", "Upgrade"
    assert any(word in outcome for word in expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not written by"),
        (pickle.dumps(ContinualRidge()), "pickle"),
        (WHOLE[:5], "cut short"),
        (WHOLE[:-1], "cut short"),
        (sealed(version=99), r"format 99.*Upgrade"),
        (sealed(length=2**62), "longer than the file"),
        (sealed("[" * 10**5), "header is wrong"),
        (sealed(HEADER.replace('"shape": [', '"shape": [99999999, ', 1)), r"claims [\d,]+ bytes"),
        (sealed(HEADER.replace('"<f8"', '"|O"')), "no plain array"),
        (sealed(HEADER.replace('"RandomReLUFeatures"', '"load"')), "no estimator 'load'"),
        (sealed('{"estimator": 1, ' + HEADER[HEADER.index('"arrays"') :]), "no estimator of"),
    ],
    ids=range(11),
)
def test_each_fault_is_named_before_anything_large_is_allocated(path, content, message):
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 1e7
    finally:
        tracemalloc.stop()


@given(content=spliced(IDX) | spliced(gzip.compress(IDX, mtime=0)))
def test_damaged_idx_bytes_give_an_array_or_name_the_file(path, content):
    path.write_bytes(content)
    try:
        outcome = read_idx(path)
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert str(path) in outcome
    else:
        plain = gzip.decompress(content) if content[0] else content
        assert outcome.tobytes() == plain[4 + 4 * outcome.ndim :]


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_process_killed_while_saving_leaves_the_old_file(tmp_path):
    (tmp_path / "model").write_bytes(WHOLE)
    # The kernel kills the process once its file passes the limit, in the middle of an array.
    code = """
import resource, signal, numpy, sklearn_cl
model = sklearn_cl.ContinualRidge().fit(numpy.eye(200), numpy.ones(200))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
sklearn_cl.save(model, "model")
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGXFSZ
    assert (tmp_path / "model").read_bytes() == WHOLE
    assert [file.stat().st_size for file in tmp_path.glob(".*.tmp")] == [100_000]
    save(ContinualRidge(), tmp_path / "model")
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


def test_a_save_under_way_is_not_taken_for_a_killed_one(tmp_path, monkeypatch):
    def save_another(descriptor):
        monkeypatch.undo()
        save(ContinualRidge(lam=2), tmp_path / "model")

    (tmp_path / ".notes.tmp").touch()
    monkeypatch.setattr(os, "fsync", save_another)
    save(ContinualRidge(lam=3), tmp_path / "model")
    assert load(tmp_path / "model").lam == 3
    assert sorted(file.name for file in tmp_path.iterdir()) == [".notes.tmp", "model"]


def test_a_failed_write_cleans_up_and_a_good_one_keeps_links_and_permissions(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    file, link = tmp_path / "model", tmp_path / "link"
    file.write_bytes(WHOLE)
    file.chmod(0o600)
    link.symlink_to(file)
    model = ContinualRidge().fit(np.eye(2), [0, 1], task_id="new")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            save(model, link)
    assert sorted(tmp_path.iterdir()) == [link, file]
    assert file.read_bytes() == WHOLE
    save(model, link)
    assert load(file).tasks_ == ["new"]
    assert file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        save(model, tmp_path / "missing" / "model")
    with pytest.raises(ValueError, match="not a plain file"):
        save(model, tmp_path)
