"""A net's memory after one task, spelled out as a dense matrix."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_cl import ContinualMLPClassifier
from sklearn_cl._core.backend import Call, CallSize
from sklearn_cl.neural._network import Network
from sklearn_cl.neural._settings import NetSettings
from sklearn_cl.neural.memory import Memories


@dataclass
class Remembered:
    memories: Memories
    network: Network
    settings: NetSettings
    call: Call

    @property
    def nbytes(self):
        return sum(each.nbytes for each in (*self.memories.members, self.memories.moments))

    def grown(self, n_outputs, decay):
        after = self.network.grown(n_outputs, 0.0, None)
        memories = self.memories.grown(self.network, after).decayed(decay)
        return replace(self, memories=memories, network=after)


def remembered(network, jacobian, penalty, *, size=None, kind="count", seed=0, damping=0.0):
    estimator = ContinualMLPClassifier(
        penalty=penalty, sketch_size=size, sketch=kind, damping=damping
    )
    settings = NetSettings.of(estimator)
    call = Call(None, None, None, jacobian.weight, 0, 0, True, 1.0, CallSize(1, 0, 0), (seed, 1))
    memories = Memories.start(network, settings, may_grow=True)
    memories = memories.with_rows(jacobian, None, memories.context(call, settings, network))
    return Remembered(memories, network, settings, call)


def dense(memory):
    H = np.zeros((len(memory.network.theta),) * 2)
    context = memory.memories.context(memory.call, memory.settings, memory.network)
    for start, stop, curvature in memory.memories.terms(context):
        H[start:stop, start:stop] += curvature.dot(np.eye(stop - start))
    return H
