"""A model predicts in a forked child, whatever threads its parent has used."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing
import numpy as np
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
import sklearn_cl as cl

X = np.random.default_rng(0).normal(size=(5000, 20))
models = [
    cl.ContinualRegressor(LGBMRegressor(n_estimators=3, n_jobs=2, verbose=-1)),
    cl.ContinualRegressor(HistGradientBoostingRegressor(max_iter=3)),
    cl.ContinualMLPRegressor(max_epochs=1, device="cpu"),
]
expected = [model.fit(X[:100], X[:100, 0]).predict(X) for model in models]

def predict():
    assert all(np.allclose(m.predict(X), each) for m, each in zip(models, expected))

child = multiprocessing.get_context("fork").Process(target=predict, daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0, "the child hangs or fails"
predict()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="servers fork on Linux")
def test_a_child_predicts_after_its_parent_has_used_threads():
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT"], "2")
    threads["OMP_WAIT_POLICY"] = "passive"
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | threads, check=True)
