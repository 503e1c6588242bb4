"""Random sequences of calls, failures, saves and loads, against simple references."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge

from sklearn_cl import ContinualMLPClassifier, ContinualRidgeClassifier, load, save

QUERY = np.random.default_rng(0).normal(size=(4, 5))
DECAY = 0.8


class Stream(RuleBasedStateMachine):
    """The closed form must equal Ridge on all rows, and a net its twin that is left in peace."""

    def __init__(self):
        super().__init__()
        net = ContinualMLPClassifier(hidden_layer_sizes=4, max_epochs=1, batch_size=3)
        net.set_params(decay=DECAY, replay_size=3, random_state=0, device="cpu")
        self.models, self.twin = [ContinualRidgeClassifier(decay=DECAY), net], clone(net)
        self.X, self.y, self.weight = np.empty((0, 5)), np.empty(0, int), np.empty(0)
        self.tasks, self.ages = [], {}

    @rule(
        labels=st.lists(st.integers(0, 3), min_size=1, max_size=8),
        task=st.none() | st.integers(0, 3),
    )
    def learn(self, labels, task):
        rng = np.random.default_rng(len(self.y))
        X, weight = rng.normal(size=(len(labels), 5)), rng.uniform(0.1, 3, len(labels))
        for model in (*self.models, self.twin):
            model.partial_fit(X, labels, task, sample_weight=weight)
        is_start = task is None or task not in self.tasks
        if is_start:
            self.ages = {each: age + 1 for each, age in self.ages.items()} | {task: 0}
        aged, weight = self.weight * DECAY**is_start, weight * DECAY ** self.ages[task]
        self.X, self.y, self.weight = np.r_[self.X, X], np.r_[self.y, labels], np.r_[aged, weight]
        self.tasks = list(dict.fromkeys([*self.tasks, task]))

    @rule(
        fault=st.sampled_from(
            [
                {"X": QUERY + np.inf},
                {"X": QUERY * [[1], [1], [1e200], [-1e200]]},
                {"y": [7, 8, 9, 0.5]},
                {"task_id": [5, 5, None, 6]},
                {"sample_weight": [1, 1, 0, -1]},
            ]
        )
    )
    def fail(self, fault):
        for model in self.models:
            with pytest.raises(
                ValueError, match=r"NaN|infinit|overflow|diverged|continuous|missing|Negative"
            ):
                model.partial_fit(
                    **{"X": QUERY, "y": [7, 8, 9, 0], "task_id": [5, 5, 6, 6]} | fault
                )

    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            for position, model in enumerate(self.models):
                save(model, Path(folder, "model"))
                self.models[position] = load(Path(folder, "model"))

    @rule(duplicate=st.sampled_from([copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]))
    def copy(self, duplicate):
        self.models = duplicate(self.models)

    @precondition(lambda self: len(set(self.y)) > 1)
    @invariant()
    def agrees_with_the_references(self):
        ridge, net = self.models
        assert ridge.tasks_ == net.tasks_ == self.tasks
        targets = np.where(self.y[:, None] == np.unique(self.y), 1, -1)
        expected = Ridge().fit(self.X, targets, self.weight).predict(QUERY)
        expected = expected[:, 1] if targets.shape[1] == 2 else expected
        assert_allclose(ridge.decision_function(QUERY), expected, atol=1e-9)
        assert_array_equal(net.decision_function(QUERY), self.twin.decision_function(QUERY))


TestStream = Stream.TestCase
TestStream.settings = settings(max_examples=20, stateful_step_count=15)
