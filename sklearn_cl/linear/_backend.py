"""What a ridge does with a call. ``RidgeBackend.learn`` has the steps of a ``partial_fit``."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._core.backend import Backend, Call
from .._core.hashing import distinct_rows
from .._core.memory import check_budget
from .._core.rows import RemoteRows, header_of, is_dask
from .._core.tables import as_table, check_numeric_columns, is_numeric
from .._sklearn_compat import num_samples
from .._typing import Array, Table
from ..features import (
    TableFeatures,
    TextFeatures,
    count_admitted,
    reads_tables,
    unfrozen,
    warn_of_unknown_columns,
)
from ._design import Design, LinearJacobian, count_probes, fit_features, update_features
from ._editing import relabel_outputs
from ._learning import add_rows_to_sums, solve_weights
from ._memory import RidgeSettings, memories_for, penalty_name, smaller_settings
from ._model import LinearModel
from ._small_calls import has_room, hold_call, may_wait, solve_waiting_calls
from ._state import RidgeState
from ._uncertainty import calibrate, forecast_later_days, score_left_out

# A classifier makes a few copies of a block of outputs.
_OUTPUT_COPIES = 8


@dataclass(frozen=True, eq=False)
class RidgeBackend(Backend):
    settings: RidgeSettings

    def learn(self, state: RidgeState, call: Call) -> RidgeState:
        """Learn one task's rows, and return the next state. It holds their sums, and not them."""
        settings = self.settings

        # 1. Fit the transformer and start from zero weights, or let table features grow.
        if call.is_first:
            features = fit_features(settings.features, call)
            width = Design(call.X, call.rows, features, 0).read(slice(1)).shape[1]
            model = LinearModel(np.zeros((call.n_outputs, width)), np.zeros(call.n_outputs))
            memories = memories_for((), width, settings)
            penalty = penalty_name(memories[0])
            state = replace(
                state, features=features, model=model, memories=memories, penalty=penalty
            )
        else:
            features, width = update_features(state.features, call), state.model.coef.shape[1]
        _check_budget(state, call, settings)
        _check_alpha(state, call, settings)

        # 2. From here on X is read through the design, which makes its features block by block.
        # A sketch draws random numbers for each row, so it first gets them in a fixed order.
        is_exact, ranks = state.memories[0].is_exact, None
        if state.memories[0].depends_on_row_order:
            call, ranks = _sort_by_content(call)
        label = f"task {call.task}" if settings.verbose else None
        design = Design(call.X, call.rows, features, width, label).cache_foreign_features()

        # 3. Earlier small calls may be waiting. Solve them, unless this one is to join them.
        waits, inverse = may_wait(state, call, features, settings), None
        if not (waits and has_room(state, call, settings)):
            state, inverse = solve_waiting_calls(state)
        before = state  # whose model has yet to meet this call's rows

        # 4. Note what drift_report, merge and unlearn will need to know of the call.
        counts = state.probe_counts.scaled(call.decay)
        if is_exact:
            counts += count_probes(features, call.X, call.rows, call.weight)
        ledger = state.ledger.add_call(call, is_pooled=call.is_first or settings.pools_rows)
        if count_admitted(features) > count_admitted(state.features):
            # Old rows were summed without a column that now counts, so they cannot be unlearned.
            ledger = replace(ledger, n_unrepeatable=len(state.tasks) - call.starts_named_task)
        state = replace(state, features=features, ledger=ledger, probe_counts=counts)

        # 5. A small call on large sums ends here. It has steps 6 to 8 later, with the next ones.
        if waits:
            forecasts = forecast_later_days(before, design)
            return hold_call(state, call, design, forecasts, inverse, settings)
        del inverse  # which is large

        # 6. Sum up the rows, add those sums to the old ones, and solve for the weights.
        state = replace(state, memories=memories_for(state.memories, width, settings))
        state, problem = add_rows_to_sums(state, call, design, settings, ranks)
        state, inverse = solve_weights(state, problem, settings)

        # 7. Score some of the rows as if each had been left out, for intervals and probabilities.
        if is_exact:
            forecast = partial(forecast_later_days, before)
            state, _ = score_left_out(state, call, design, forecast, inverse, settings)

        # 8. Attach the features to the model, and fit a classifier's probabilities to those scores.
        return calibrate(state, settings)

    def structure(self) -> dict[str, str]:
        return self.settings.structure()

    def first_state(self, X: Table) -> RidgeState:
        return RidgeState()

    def read_rows(self, estimator: Any, state: RidgeState, X: Table) -> Table:
        """Leave frames and text as they are for ``features``, whose output is checked instead."""
        is_raw = (self.settings.features if state.model is None else state.features) is None
        if is_dask(X):
            if is_raw and header_of(X) is not X:
                check_numeric_columns(header_of(X))
            return RemoteRows(X, must_be_finite=is_raw)
        if is_raw:
            return super().read_rows(estimator, state, X)
        X = as_table(X)
        if not X.shape[0]:
            check_array(np.empty(X.shape), ensure_2d=False)  # raises scikit-learn's own error
        if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind in "biuf":
            check_array(X)  # likewise
        is_own = isinstance(unfrozen(state.features), TableFeatures | TextFeatures)
        if state.columns is None or state.features is None or is_own:
            return X
        return state.columns.conformed(X, state.features.transform)

    def takes_new_columns(self) -> bool:
        return isinstance(self.settings.features, str) or reads_tables(self.settings.features)

    def age_factor(self, state: RidgeState, position: int, decay: float) -> float:
        factor = float(state.ledger.factors[position])
        return super().age_factor(state, position, decay) if np.isnan(factor) else factor

    def relabelled(self, state: RidgeState) -> RidgeState:
        return calibrate(relabel_outputs(state, self.settings), self.settings)

    def output_blocks(self, state: RidgeState, model: LinearModel, X: Table) -> Iterator[Array]:
        design = self.design(state, X)
        design = design if model.features is None else replace(design, features=model.features)
        model, n_values = model.for_scores(), _OUTPUT_COPIES * len(state.model.coef)
        for _, rows in design.blocks(keep_sparse=True, min_width=n_values):
            yield model(rows)

    def design(self, state: RidgeState, X: Table) -> Design:
        """Return the features of rows that are not being learned."""
        if state.memories:  # a snapshot is expected to meet columns that came after it
            warn_of_unknown_columns(state.features, X.header if isinstance(X, RemoteRows) else X)
        return Design(X, np.arange(num_samples(X)), state.features, state.model.coef.shape[1])

    def jacobian(self, state: RidgeState, X: Table) -> LinearJacobian:
        return LinearJacobian.centred(self.design(state, X), np.ones(num_samples(X)))


def _check_budget(state: RidgeState, call: Call, settings: RidgeSettings) -> None:
    """Raise if the memories would outgrow ``max_memory_bytes`` by the end of the call."""
    width = state.model.coef.shape[1]

    def project(tried: RidgeSettings) -> int:
        memories = memories_for(state.memories if tried is settings else (), width, tried)
        return sum(each.projected_bytes(call.call_size, width, tried) for each in memories)

    remedies: list[dict[str, Any]] = []
    if call.is_first:  # afterwards the penalty cannot change
        fixed_alpha = {"alpha": 1.0} if settings.alpha == "auto" else {}
        remedies = [fixed_alpha | each for each in smaller_settings(width)]
    check_budget(settings, project, f"penalty={state.penalty!r} on {width:,} features", remedies)


def _check_alpha(state: RidgeState, call: Call, settings: RidgeSettings) -> None:
    """Raise if α is "auto", and the exact sums that it is chosen from are not kept."""
    is_exact, damping = state.memories[0].is_exact, settings.damping
    if settings.alpha != "auto" or (is_exact and damping in {0, "auto"}):
        return
    width, limit = state.model.coef.shape[1], int(settings.max_memory_bytes)
    is_chosen = settings.penalty == "auto" and settings.sketch_size is None
    if call.is_first and is_chosen and (needed := 8 * width * (width + 1)) > limit:
        raise ValueError(
            f"The exact sums of {width:,} features take {needed:,} bytes, over "
            f"max_memory_bytes={limit:,}. Raise that, or use fewer features."
        )
    other = ", or use penalty='exact' without damping" if call.is_first or is_exact else ""
    raise ValueError(
        "alpha='auto' needs the old rows' exact statistics, but the penalty is "
        f"{state.penalty!r} with damping={damping!r}. Give alpha a number{other}."
    )


def _sort_by_content(call: Call) -> tuple[Call, Array | None]:
    """Merge and sort the rows. Remote ones stay in place, and get their ranks in that order."""
    if not is_numeric(call.X):
        return call, None
    is_remote = isinstance(call.X, RemoteRows)
    values = call.X if is_remote else check_array(call.X, "csr", ensure_all_finite=False)
    distinct = distinct_rows(values, call.rows, call.targets, call.weight)
    if not is_remote:
        return call.select(distinct.first, distinct.weight), None
    ranks = np.argsort(distinct.first)
    return call.select(distinct.first[ranks], distinct.weight[ranks]), ranks
