import gc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_cl.stand_ins import _tuned

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """torch and the collected tests live to the end, so the collector need not walk them."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="module")
def brief_training():
    """Shorten the default learner's training, for tests of what holds however well it learns."""
    budgets = {"LEAST_STEPS": 10, "MOST_ROUNDS": 12, "LEAST_ROUNDS": 12, "LINEAR_STEPS": 10}
    for name, plan in vars(_tuned).items():
        if isinstance(plan, _tuned.NetPlan):
            budgets[name] = plan._replace(most_steps=20)
    budgets |= {"TEACHER_ROUNDS": 15, "TEACHER_ROUNDS_OF_CLASSES": 10, "TASK_NOISE_ROUNDS": 5}
    with patch.multiple(_tuned, ALPHAS=(100.0, 1.0), **budgets):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    """X_train, X_test, y_train, y_test."""
    X, y = load_digits(return_X_y=True)
    return train_test_split(X / 16, y, stratify=y, random_state=0)
