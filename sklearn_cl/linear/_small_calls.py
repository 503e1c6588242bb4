"""Small calls on large sums wait, and are taken in together.

Until then their rows' features are held beside the state, and a prediction updates the last
solution. Anything else that looks at the model, such as saving it, sees the rows summed up.

A model waits only if it has at least ``MIN_ORDER_TO_WAIT`` features, and as many rows.
"""

from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._core.backend import Call
from .._core.checks import check_no_overflow
from .._core.rows import RemoteRows, to_dense
from .._core.state import LearnerState
from .._typing import Array
from ..features import count_inputs, reads_tables
from . import _tuned
from ._design import Design
from ._learning import calibrated, learned_now, targets_of
from ._model import LinearModel
from ._settings import RidgeSettings
from ._solvers import Inverse
from ._state import RidgeState
from ._uncertainty import Forecasts, Posterior, Update

# What an estimator notes of a call before the closed form gets it.
_OF_THE_CALL = {f.name for f in fields(LearnerState)} - {
    "model",
    "memories",
    "estimated_forgetting",
}


class Block(NamedTuple):
    """The rows of one call."""

    call: Call
    """Its X holds the features."""
    forecasts: Array


@dataclass(frozen=True, eq=False)
class PendingCalls:
    state: RidgeState
    """It has noted all the calls, but its model and its sums lack their rows."""
    settings: RidgeSettings
    blocks: tuple[Block, ...]
    weight: float
    decay: float
    """These two are the rows' total weight by now, and the factor on that of the summed rows."""
    updates: list[tuple[int, Update]] = field(default_factory=list)
    """A cache: the solution after so many of the blocks."""

    @property
    def n_rows(self) -> int:
        return sum(len(block.call.rows) for block in self.blocks)

    @cached_property
    def learned(self) -> RidgeState:
        return self.learning(len(self.blocks))[0]

    @cached_property
    def model(self) -> LinearModel:
        if (update := self._update(len(self.blocks))) is None:
            return self.learned.model
        model, readout = update.model, self.state.model.readout
        if readout is not None and readout.fitted is not None:
            shares = np.asarray(self.state.class_totals) / self.state.total_weight
            old_share = 1 - self.weight / self.state.total_weight
            products = update.residual_products / self.state.total_weight
            model = replace(model, readout=readout.followed_by(shares, old_share, products))
        return calibrated(replace(self.state, model=model), self.settings).model

    @cached_property
    def settled(self) -> RidgeState:
        """It predicts to the last digit as ``model`` does."""
        state, count = self.learned, len(self.blocks) - 1
        if count:
            before = (self._update(count) or self.learning(count)[0]).model
            last, after = self.blocks[-1].call, self.model
            on_last = last.weight @ np.sum((after(last.X) - before(last.X)) ** 2, axis=1) / 2
            on_all = state.memories[0].rise(before, after)
            state = replace(state, estimated_forgetting=max(on_all - on_last, 0.0))
        return replace(state, model=self.model)

    def learning(self, count: int) -> tuple[RidgeState, Inverse | None]:
        calls = [block.call for block in self.blocks[:count]]
        *factors, decay = np.cumprod([1.0, *(call.decay for call in reversed(calls))])
        weight = np.concatenate([c.weight * f for c, f in zip(calls, factors[::-1], strict=True)])
        X, rows = np.vstack([call.X for call in calls]), np.flatnonzero(weight)
        targets = np.concatenate([call.targets for call in calls])[rows]
        call = replace(calls[-1], X=X, rows=rows, targets=targets, weight=weight[rows], decay=decay)
        call = replace(call, starts_named_task=False, joins_calls=True)
        forecasts = np.vstack([block.forecasts for block in self.blocks[:count]])[rows].__getitem__
        design = Design(X, rows, None, X.shape[1])
        return learned_now(self.state, call, design, self.settings, forecasts, keeps_alpha=True)

    def _update(self, count: int) -> Update | None:
        """Decay weakens the rows and not the ridge, which is no update of low rank."""
        if self.decay != 1 or not np.all(self.state.ridge):
            return None
        with suppress(np.linalg.LinAlgError):
            done, update = max(
                (each for each in self.updates if each[0] <= count),
                key=lambda each: each[0],
                default=(0, None),
            )
            if update is None:
                posterior = Posterior.of(self.state, self.settings.fit_intercept)
                update = Update(posterior, self.state.model)
                self.updates.append((0, update))
            if calls := [block.call for block in self.blocks[done:count]]:
                parts = ((call.X, targets_of(call), call.weight) for call in calls)
                update = update.followed_by(*map(np.concatenate, zip(*parts, strict=True)))
                self.updates.append((count, update))
            return update
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class WaitingState(RidgeState):
    """It is never stored."""

    pending: PendingCalls

    def settled(self) -> RidgeState:
        return self._settled

    def ready_to_predict(self) -> RidgeState:
        return self.noted_on(replace(self.pending.state, model=self.pending.model))

    def snapshot(self) -> LinearModel:
        return self.pending.model

    def noted_on(self, state: RidgeState) -> RidgeState:
        return replace(state, **{name: getattr(self, name) for name in _OF_THE_CALL})

    @cached_property
    def _settled(self) -> RidgeState:
        return self.noted_on(self.pending.settled)


def may_wait(state: RidgeState, call: Call, features: Any, settings: RidgeSettings) -> bool:
    """Tell whether a call is small, and asks for nothing but more rows in the same sums."""
    if not (state.is_ridge_on_all_rows and settings.pools_rows and state.held_out):
        return False
    shape, readout = state.memories[0].curvature.matrix.shape, state.model.readout
    is_few = len(call.rows) <= _tuned.MAX_SHARE_OF_WAITING_ROWS * _most_rows(state)
    is_small = is_few and call.weight.sum() < state.memories[0].old_weight
    if min(shape) < _tuned.MIN_ORDER_TO_WAIT or not is_small or isinstance(call.X, RemoteRows):
        return False
    is_read_alike = settings.is_balanced == bool(readout and readout.is_balanced)
    if call.n_outputs != len(state.model.coef) or not is_read_alike:
        return False
    if settings.alpha != "auto":
        return state.alphas is None and state.alpha == settings.alpha
    if reads_tables(features) and count_inputs(features) != state.n_inputs_at_choice:
        return False
    return _share_of_new_rows(state, call, state.weight_since_choice) < _tuned.SHARE_BETWEEN_CHOICES


def has_room(state: RidgeState, call: Call, settings: RidgeSettings) -> bool:
    """Tell whether the call can join those that wait. They are scored before they grow stale."""
    if not isinstance(state, WaitingState):
        return True
    pending = state.pending
    is_same = vars(pending.settings) == vars(settings)
    is_recent = _share_of_new_rows(state, call, 0.0) < _tuned.SHARE_BETWEEN_CHOICES
    return is_same and is_recent and pending.n_rows + len(call.rows) <= _most_rows(state)


def caught_up(state: RidgeState) -> tuple[RidgeState, Inverse | None]:
    """Take in the rows that wait. Return also the inverse of the sums, if that has been formed."""
    if not isinstance(state, WaitingState):
        return state, None
    pending = state.pending
    if "learned" in vars(pending):
        return state.noted_on(pending.learned), None
    solved, inverse = pending.learning(len(pending.blocks))
    return state.noted_on(solved), inverse


def waiting(
    state: RidgeState,
    call: Call,
    design: Design,
    settings: RidgeSettings,
    forecasts: Forecasts,
    inverse: Inverse | None,
) -> WaitingState:
    X = np.vstack([to_dense(features, np.float64) for _, features in design.blocks()])
    with np.errstate(over="ignore", invalid="ignore"):  # now, while the call can still be refused
        misses = targets_of(call) - state.model(X)
        squares = call.weight @ (np.sum(X**2, axis=1) + np.sum(misses**2, axis=1))
        check_no_overflow(squares * _tuned.MAX_WAITING_ROWS)
    rows = np.arange(len(X))
    call = replace(call, X=X, rows=rows, read_rows=NotImplemented, read_targets=NotImplemented)
    noted = {each.name: getattr(state, each.name) for each in fields(RidgeState)}
    old = (
        state.pending
        if isinstance(state, WaitingState)
        else PendingCalls(state, settings, (), 0, 1)
    )
    if inverse is not None and call.decay == 1:
        posterior = Posterior.of(state, settings.fit_intercept, inverse)
        old.updates.append((0, Update(posterior, state.model)))
    pending = PendingCalls(
        RidgeState(**noted),
        settings,
        (*old.blocks, Block(call, forecasts(rows))),
        call.decay * old.weight + float(call.weight.sum()),
        call.decay * old.decay,
        sorted(old.updates, key=lambda each: each[0])[-1:],
    )
    return WaitingState(**noted, pending=pending)


def _most_rows(state: RidgeState) -> int:
    """Past this, an update costs about as much as solving afresh."""
    return min(_tuned.MAX_WAITING_ROWS, state.model.coef.shape[1] // 2)


def _share_of_new_rows(state: RidgeState, call: Call, summed: float) -> float:
    """New are the call's rows, those that wait, and so much weight of the summed ones."""
    new, decay = float(call.weight.sum()), call.decay
    if isinstance(state, WaitingState):
        new, decay = new + decay * state.pending.weight, decay * state.pending.decay
    return (new + decay * summed) / (new + decay * state.memories[0].old_weight)
