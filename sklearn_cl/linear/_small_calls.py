"""Small calls on large sums wait, and are taken in together.

Until then their rows' features are held beside the state, and a prediction updates the last
solution. Anything else that looks at the model, such as saving it, sees the rows summed up.

A model waits only if it has at least ``MIN_ORDER_TO_WAIT`` features, and as many rows.
"""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._core.backend import Call
from .._core.checks import check_no_overflow
from .._core.rows import RemoteRows, to_dense
from .._core.state import LearnerState
from .._typing import Array
from ..features import reads_tables, table_state
from . import _tuned
from ._design import Design
from ._learning import add_rows_to_sums, solve_weights
from ._memory import Quadratic, RidgeSettings
from ._model import LinearModel, one_hot_covariance, targets_of
from ._solvers import Inverse
from ._state import RidgeState
from ._uncertainty import Posterior, calibrate, score_left_out

# A row that outweighs all that is known of its direction by more than this costs too many digits.
_MAX_LEVERAGE = 1e5
# An estimator notes a call in all its state's fields but these, before the ridge gets it.
_SOLVED_FIELDS = {"model", "memories", "estimated_forgetting"}


@dataclass(frozen=True, eq=False)
class Update:
    """The solution after a few more rows, from the last factorisation, as in a Kalman filter.

    The weights and the mean output have the posterior's covariance, less Σ factorᵀ·factor.
    """

    posterior: Posterior
    model: LinearModel
    factors: tuple[Array, ...] = ()
    residual_products: Array | float = 0.0
    """What the rows have added to the outputs' products of residuals, with the ridge's part."""

    def add_rows(self, features: Array, targets: Array, weight: Array) -> Self:
        """Raise ``LinAlgError`` if it would be less accurate than solving afresh."""
        posterior, root = self.posterior, np.sqrt(weight)[:, None]
        rows = np.hstack([(features - posterior.origin) * root, root])
        gains = posterior.inverse.times(rows[:, :-1], is_short_call=True)
        gains = np.hstack([gains, root * posterior.intercept_variance])
        if not np.einsum("ij,ij->i", gains, rows).max() < _MAX_LEVERAGE:
            raise np.linalg.LinAlgError("The rows are too far from the old ones for an update.")
        for factor in self.factors:
            gains -= (rows @ factor.T) @ factor
        lower = np.linalg.cholesky(gains @ rows.T + np.eye(len(rows)))
        whitening = np.linalg.inv(lower)
        factor, residuals = whitening @ gains, whitening @ ((targets - self.model(features)) * root)
        step = residuals.T @ factor
        shift = step[:, -1] - np.sum(step[:, :-1] * posterior.origin, axis=1)
        return replace(
            self,
            model=LinearModel(self.model.coef + step[:, :-1], self.model.intercept + shift),
            factors=(*self.factors, factor),
            residual_products=self.residual_products + residuals.T @ residuals,
        )


@dataclass(frozen=True, eq=False)
class PendingCalls:
    """The calls that wait, and what has been worked out from them so far."""

    state: RidgeState
    """It has noted all the calls, but its model and its sums lack their rows."""
    settings: RidgeSettings
    calls: tuple[Call, ...] = ()
    """Each one's X holds the features."""
    forecasts: tuple[Array, ...] = ()
    weight: float = 0.0
    decay: float = 1.0
    """These two are the rows' total weight by now, and the factor on that of the summed rows."""
    updates: dict[int, Update] = field(default_factory=dict)
    """A cache: the solution after so many of the calls."""

    def solve(self, count: int) -> tuple[RidgeState, Inverse | None]:
        """Join the first calls into one, and give it the last steps of ``RidgeBackend.learn``."""
        calls, settings = self.calls[:count], self.settings
        *factors, decay = np.cumprod([1.0, *(call.decay for call in reversed(calls))])
        weight = np.concatenate([c.weight * f for c, f in zip(calls, factors[::-1], strict=True)])
        X, rows = np.vstack([call.X for call in calls]), np.flatnonzero(weight)
        targets = np.concatenate([call.targets for call in calls])[rows]
        call = replace(calls[-1], X=X, rows=rows, targets=targets, weight=weight[rows], decay=decay)
        call = replace(call, starts_named_task=False, joins_calls=True)
        design = Design(X, rows, None, X.shape[1])

        def forecast(scored: Design) -> Array:
            return np.vstack(self.forecasts[:count])[scored.rows]

        state, problem = add_rows_to_sums(self.state, call, design, settings)
        state, inverse = solve_weights(state, problem, settings, keeps_alpha=True)
        state, inverse = score_left_out(state, call, design, forecast, inverse, settings)
        return calibrate(state, settings), inverse

    def update(self, count: int) -> Update | None:
        """Return the solution after the first calls, or None if it must be solved afresh."""
        # Decay weakens the rows and not the ridge, which is no update of low rank.
        if self.decay != 1 or not np.all(self.state.ridge):
            return None
        done = max((each for each in self.updates.copy() if each <= count), default=0)
        try:
            if done not in self.updates:
                posterior = Posterior.of(self.state, self.settings.fit_intercept)
                self.updates[0] = Update(posterior, self.state.model)
            if calls := self.calls[done:count]:
                parts = zip(
                    *((call.X, targets_of(call), call.weight) for call in calls), strict=True
                )
                self.updates[count] = self.updates[done].add_rows(*map(np.concatenate, parts))
        except np.linalg.LinAlgError:
            return None
        return self.updates[count]

    @cached_property
    def solved(self) -> RidgeState:
        return self.solve(len(self.calls))[0]

    @cached_property
    def model(self) -> LinearModel:
        """What predicts."""
        if (update := self.update(len(self.calls))) is None:
            return self.solved.model
        model, readout, total = update.model, self.state.model.readout, self.state.total_weight
        if readout is not None and readout.fitted is not None:
            # What the outputs do not fit of the targets' covariance is that of the residuals.
            unfitted = (1 - self.weight / total) * (
                one_hot_covariance(readout.shares) - readout.fitted
            )
            unfitted += update.residual_products / total / 4
            shares = np.asarray(self.state.class_totals) / total
            readout = replace(readout, shares=shares, fitted=one_hot_covariance(shares) - unfitted)
            model = replace(model, readout=readout)
        return calibrate(replace(self.state, model=model), self.settings).model

    @cached_property
    def settled(self) -> RidgeState:
        """What is stored. It predicts to the last digit as ``model`` does."""
        state, count = self.solved, len(self.calls) - 1
        if count:  # forgetting is that of the last call alone
            before = (self.update(count) or self.solve(count)[0]).model
            last, after, sums = self.calls[-1], self.model, state.memories[0]
            on_last = last.weight @ np.sum((after(last.X) - before(last.X)) ** 2, axis=1) / 2
            on_all = Quadratic((sums.curvature,), sums.mean, sums.weight).rise(before, after)
            state = replace(state, estimated_forgetting=max(on_all - on_last, 0.0))
        return replace(state, model=self.model)


@dataclass(frozen=True, eq=False, kw_only=True)
class WaitingState(RidgeState):
    """A state whose sums lack the rows of some calls. It is never stored."""

    pending: PendingCalls

    def settled(self) -> RidgeState:
        return self._settled

    def ready_to_predict(self) -> RidgeState:
        return self.copy_notes_to(replace(self.pending.state, model=self.pending.model))

    def snapshot(self) -> LinearModel:
        return self.pending.model

    def copy_notes_to(self, state: RidgeState) -> RidgeState:
        """Hand on what the estimator has noted since the last call, such as a new task."""
        names = {each.name for each in fields(LearnerState)} - _SOLVED_FIELDS
        return replace(state, **{name: getattr(self, name) for name in names})

    @cached_property
    def _settled(self) -> RidgeState:
        return self.copy_notes_to(self.pending.settled)


def may_wait(state: RidgeState, call: Call, features: Any, settings: RidgeSettings) -> bool:
    """Tell whether a call is small, and asks for nothing but more rows in the same sums."""
    if not (state.is_ridge_on_all_rows and settings.pools_rows and state.held_out):
        return False
    shape, readout = state.memories[0].curvature.matrix.shape, state.model.readout
    is_few = len(call.rows) <= _tuned.MAX_SHARE_OF_WAITING_ROWS * _most_waiting_rows(state)
    is_small = is_few and call.weight.sum() < state.memories[0].old_weight
    if min(shape) < _tuned.MIN_ORDER_TO_WAIT or not is_small or isinstance(call.X, RemoteRows):
        return False
    is_read_alike = settings.is_balanced == bool(readout and readout.is_balanced)
    if call.n_outputs != len(state.model.coef) or not is_read_alike:
        return False
    if settings.alpha != "auto":
        return state.alphas is None and state.alpha == settings.alpha
    if (
        reads_tables(features)
        and table_state(features).encoder.n_varying != state.n_inputs_at_choice
    ):
        return False
    return _share_of_new_rows(state, call, state.weight_since_choice) < _tuned.SHARE_BETWEEN_CHOICES


def has_room(state: RidgeState, call: Call, settings: RidgeSettings) -> bool:
    """Tell whether the call can join those that wait. They are scored before they grow stale."""
    if not isinstance(state, WaitingState):
        return True
    pending = state.pending
    is_same = vars(pending.settings) == vars(settings)
    is_recent = _share_of_new_rows(state, call, 0.0) < _tuned.SHARE_BETWEEN_CHOICES
    n_rows = sum(len(each.rows) for each in (*pending.calls, call))
    return is_same and is_recent and n_rows <= _most_waiting_rows(state)


def solve_waiting_calls(state: RidgeState) -> tuple[RidgeState, Inverse | None]:
    """Take in the rows that wait. Return also the inverse of the sums, if that has been formed."""
    if not isinstance(state, WaitingState):
        return state, None
    if "solved" in vars(state.pending):
        return state.copy_notes_to(state.pending.solved), None
    solved, inverse = state.pending.solve(len(state.pending.calls))
    return state.copy_notes_to(solved), inverse


def hold_call(
    state: RidgeState,
    call: Call,
    design: Design,
    forecasts: Array,
    inverse: Inverse | None,
    settings: RidgeSettings,
) -> WaitingState:
    """Let the call wait, with its features in place of X. ``inverse`` is that of the sums."""
    X = np.vstack([to_dense(features, np.float64) for _, features in design.blocks()])
    with np.errstate(over="ignore", invalid="ignore"):  # now, while the call can still be refused
        misses = targets_of(call) - state.model(X)
        squares = call.weight @ (np.sum(X**2, axis=1) + np.sum(misses**2, axis=1))
        check_no_overflow(squares * _tuned.MAX_WAITING_ROWS)
    rows = np.arange(len(X))
    call = replace(call, X=X, rows=rows, read_rows=NotImplemented, read_targets=NotImplemented)
    old = state.pending if isinstance(state, WaitingState) else PendingCalls(state, settings)
    updates = dict(sorted(old.updates.items())[-1:])  # only the latest is of further use
    if inverse is not None and call.decay == 1:
        updates = {0: Update(Posterior.of(state, settings.fit_intercept, inverse), state.model)}
    noted = {each.name: getattr(state, each.name) for each in fields(RidgeState)}
    pending = PendingCalls(
        RidgeState(**noted),
        settings,
        (*old.calls, call),
        (*old.forecasts, forecasts),
        call.decay * old.weight + float(call.weight.sum()),
        call.decay * old.decay,
        updates,
    )
    return WaitingState(**noted, pending=pending)


def _most_waiting_rows(state: RidgeState) -> int:
    """Past this, an update costs about as much as solving afresh."""
    return min(_tuned.MAX_WAITING_ROWS, state.model.coef.shape[1] // 2)


def _share_of_new_rows(state: RidgeState, call: Call, summed: float) -> float:
    """New are the call's rows, those that wait, and so much weight of the summed ones."""
    new, decay = float(call.weight.sum()), call.decay
    if isinstance(state, WaitingState):
        new, decay = new + decay * state.pending.weight, decay * state.pending.decay
    return (new + decay * summed) / (new + decay * state.memories[0].old_weight)
