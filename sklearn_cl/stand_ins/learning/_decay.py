"""Choosing the decay, by how well the earlier tasks' stand-ins predict each of the last few."""

import numpy as np

from ..._core.rows import spaced
from ..._typing import Array
from .. import _tuned
from ._blend import Problem, quick_scores


def best_decay(problem: Problem, periods: Array) -> float:
    """Strengthen the decay step by step, until that no longer helps. The weights have none yet."""
    rows = spaced(len(periods), _tuned.ROWS_FOR_DECAY_TRIALS)
    problem, periods = problem.take(rows), periods[rows]
    trials, end = list[tuple[Array, Array]](), periods.max() + 1
    # A past of one period would weigh alike under any decay.
    starts = np.unique(periods)[2:]
    for start in starts[::-1]:
        is_next = (start <= periods) & (periods < end)
        # Small tasks are predicted together.
        if is_next.sum() >= _tuned.ROWS_OF_DECAY_TRIAL or (not trials and start == starts[0]):
            trials.append((np.flatnonzero(periods < start), np.flatnonzero(is_next)))
            end = start
        if len(trials) == _tuned.DECAY_TRIALS:
            break

    def loss_under(decay: float) -> float:
        total = 0.0
        for past, future in trials:
            learned, scored = problem.take(past), problem.take(future)
            weight = learned.targets.weight * decay ** (periods[past].max() - periods[past])
            # The regularisers go by the effective number of rows.
            weight *= weight.sum() / np.sum(weight**2) / _tuned.STAND_INS_PER_ROW
            learned = learned._replace(targets=learned.targets._replace(weight=weight))
            total += scored.targets.loss(quick_scores(learned, scored.inputs))[0]
        return total

    best, least = 1.0, loss_under(1.0)
    # A decay that would hardly touch the oldest task is not worth a trial.
    for decay in (each for each in _tuned.DECAYS if each ** np.ptp(periods) < 0.5 or each <= 0.9):
        if (loss := loss_under(decay)) >= least:
            break
        best, least = decay, loss
    return best
