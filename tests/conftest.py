"""The process that hands out the tests loads this file too, so fixtures do the slow imports."""

import gc

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_collection():
    """Imports make many objects and little garbage."""
    gc.disable()


def pytest_collection_finish():
    """torch and the collected tests live to the end, so the collector need not walk them."""
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


@pytest.fixture(scope="module")
def brief_training():
    """Shorten the default learner's training, from the first test that asks to the file's end."""
    from budgets import brief_stand_ins

    with brief_stand_ins():
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    """X_train, X_test, y_train, y_test."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    X, y = load_digits(return_X_y=True)
    return train_test_split(X / 16, y, stratify=y, random_state=0)
