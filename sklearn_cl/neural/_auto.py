"""What "auto" means for a net's epochs, learning rates and damping."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._typing import Array
from ..curvature import Sketch
from ._jacobian import Jacobian
from ._losses import RowLoss
from ._memory import Damping, NetMemory
from ._penalty import Penalty


class Pace(NamedTuple):
    """How long and how boldly a call trains."""

    steps: int
    max_epochs: int
    adam_move: float
    """Adam's rate times a layer's fan-in."""
    max_batch_factor: float
    """How far that may grow with the batch."""


# Late classes need a well-converged output layer. Noisy targets need a short run, which
# does not overfit one task's corner of the inputs.
CLASSIFIER_PACE = Pace(steps=1000, max_epochs=200, adam_move=0.6, max_batch_factor=3.0)
REGRESSOR_PACE = Pace(steps=400, max_epochs=100, adam_move=3.0, max_batch_factor=1.0)
_MIN_EPOCHS = 4
_USUAL_BATCH_ROWS = 128

# The cost, in units of a row's loss, of moving a layer's pre-activations by their own length.
_DAMPING = 0.15
_DAMPING_FOR_NEW_CLASSES = 150.0
# Replayed rows let "kfac" learn features for new classes. It then holds firmly only the
# directions that the outputs use, by this many further multiples of their curvature.
_DAMPING_BESIDE_REPLAY = 1.0
_FIRMNESS_BESIDE_REPLAY = 4.0
# On the output layer, in multiples of its curvature under the squared error.
_OUTPUT_DAMPING_OF_SKETCH = 0.25
_OUTPUT_DAMPING_FOR_NEW_CLASSES = 0.5


def epochs(n_batches: int, pace: Pace) -> int:
    """Small tasks need as many steps as large ones, and so more passes."""
    return min(max(math.ceil(pace.steps / n_batches), _MIN_EPOCHS), pace.max_epochs)


def adam_move(batch_rows: float, pace: Pace) -> float:
    """Larger batches make fewer steps, with less noise in each, and so take longer ones."""
    return pace.adam_move * min(max(batch_rows / _USUAL_BATCH_ROWS, 1), pace.max_batch_factor)


def sgd_rate(jacobian: Jacobian, penalty: Penalty, rng: np.random.Generator) -> float:
    """Gradient descent is stable up to 2 / (largest curvature), which a sketch overestimates."""
    # The log loss may be flat now and steep later, but never steeper than the squared error.
    rows = replace(jacobian, loss=RowLoss("squared_error")).sketch(16, "count", rng)
    of_loss = np.linalg.norm(rows @ rows.T, 2) / jacobian.weight.sum()
    return 1 / (float(of_loss) + penalty.largest_curvature() or 1.0)


def damping(memory: NetMemory, is_hidden: Array, label_shift: float, has_replay: bool) -> Damping:
    """Return the damping, given how far (0 to 1) the mix of classes has moved.

    Rows of the old classes hold the hidden layers in place by themselves. Without them,
    nothing else stops new outputs from reshaping units that the old outputs ignored. The
    shift is squared, so that the sampling noise of a small call counts for little.
    """
    shift = label_shift**2
    is_freed = has_replay and memory.whole is None
    for_new_classes = _DAMPING_BESIDE_REPLAY if is_freed else _DAMPING_FOR_NEW_CLASSES
    squared_length = memory.activity / memory.weight
    widths = [layer.n_outputs for layer in memory.layers]
    hidden = (_DAMPING + for_new_classes * shift) / np.where(
        squared_length > 0, squared_length, widths
    )
    # Training finds the directions that a sketch misses, in the output layer too.
    output = _OUTPUT_DAMPING_OF_SKETCH if isinstance(memory.whole, Sketch) else 0.0
    nu = np.where(is_hidden, hidden, max(output, _OUTPUT_DAMPING_FOR_NEW_CLASSES * shift))
    return Damping(nu, 1 + is_freed * is_hidden * _FIRMNESS_BESIDE_REPLAY * shift)
