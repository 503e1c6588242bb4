"""A call of the closed form: check it, grow the features, and take its rows in now or later."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._core.backend import Backend, Call
from .._core.hashing import distinct_rows
from .._core.memory import check_budget, with_companions
from .._core.rows import RemoteRows, header_of, is_dask, take_rows
from .._core.tables import as_table, check_numeric_columns, is_numeric
from .._sklearn_compat import num_samples
from .._typing import Array, Table
from ..features import count_admitted, reads_tables, reads_text, warn_of_unknown_columns
from ._design import (
    Design,
    LinearJacobian,
    apply_features,
    count_probes,
    first_features,
    next_features,
)
from ._editing import relabelled
from ._learning import calibrated, learned_now
from ._memory import COMPANIONS, PENALTIES, LinearMemory, penalty_name, smaller_settings
from ._model import LinearModel
from ._settings import RidgeSettings
from ._small_calls import caught_up, has_room, may_wait, waiting
from ._state import RidgeState
from ._uncertainty import forecasts_of

# A classifier makes a few copies of a block of outputs.
_OUTPUT_COPIES = 8


@dataclass(frozen=True, eq=False)
class RidgeBackend(Backend):
    settings: RidgeSettings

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
        features = state.features
        if (
            state.columns is None
            or features is None
            or reads_tables(features)
            or reads_text(features)
        ):
            return X
        return state.columns.conformed(X, state.features.transform)

    def takes_new_columns(self) -> bool:
        return isinstance(self.settings.features, str) or reads_tables(self.settings.features)

    def learn(self, state: RidgeState, call: Call) -> RidgeState:
        settings = self.settings
        if call.is_first:
            features = first_features(settings.features, call)
            state = self._begin(state, features, call)
        else:
            features = next_features(state.features, call)
        width = state.model.coef.shape[1]
        memories = _with_companions(state.memories, width, settings)
        self._check_budget(state, call, memories)
        self._check_alpha(state, call)
        call, ranks = _in_content_order(call) if memories[0].depends_on_row_order else (call, None)
        label = f"task {call.task}" if settings.verbose else None
        design = Design(call.X, call.rows, features, width, label).encoded_once()
        waits = may_wait(state, call, features, settings)
        inverse = None
        if not (waits and has_room(state, call, settings)):
            state, inverse = caught_up(state)
        forecasts = partial(forecasts_of, state, design)

        counts = state.probe_counts.scaled(call.decay)
        if memories[0].is_exact:
            counts += count_probes(features, call.X, call.rows, call.weight)
        ledger = state.ledger.followed_by(call, is_pooled=call.is_first or settings.pools_rows)
        if count_admitted(features) > count_admitted(state.features):
            ledger = replace(ledger, n_unrepeatable=len(state.tasks) - call.starts_named_task)
        state = replace(state, features=features, ledger=ledger, probe_counts=counts)
        if waits:
            return waiting(state, call, design, settings, forecasts, inverse)
        del inverse  # which is large
        state = replace(state, memories=_with_companions(state.memories, width, settings))
        return learned_now(state, call, design, settings, forecasts, ranks=ranks)[0]

    def age_factor(self, state: RidgeState, position: int, decay: float) -> float:
        factor = float(state.ledger.factors[position])
        return super().age_factor(state, position, decay) if np.isnan(factor) else factor

    def relabelled(self, state: RidgeState) -> RidgeState:
        return calibrated(relabelled(state, self.settings), self.settings)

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

    def _begin(self, state: RidgeState, features: Any, call: Call) -> RidgeState:
        """Start from zero weights."""
        width = apply_features(features, take_rows(call.X, call.rows[:1])).shape[1]
        penalty = _start_penalty(width, self.settings)
        return replace(
            state,
            features=features,
            model=LinearModel(np.zeros((call.n_outputs, width)), np.zeros(call.n_outputs)),
            memories=(penalty,),
            penalty=penalty_name(penalty),
        )

    def _check_alpha(self, state: RidgeState, call: Call) -> None:
        is_exact, damping = state.memories[0].is_exact, self.settings.damping
        if self.settings.alpha == "auto" and not (is_exact and damping in {0, "auto"}):
            width, limit = state.model.coef.shape[1], int(self.settings.max_memory_bytes)
            is_chosen = self.settings.penalty == "auto" and self.settings.sketch_size is None
            if call.is_first and is_chosen and (needed := 8 * width * (width + 1)) > limit:
                raise ValueError(
                    f"The exact sums of {width:,} features take {needed:,} bytes, over "
                    f"max_memory_bytes={limit:,}. Raise that, or use fewer features."
                )
            is_open = call.is_first or is_exact
            other = ", or use penalty='exact' without damping" if is_open else ""
            raise ValueError(
                "alpha='auto' needs the old rows' exact statistics, but the penalty is "
                f"{state.penalty!r} with damping={damping!r}. Give alpha a number{other}."
            )

    def _check_budget(
        self, state: RidgeState, call: Call, memories: tuple[LinearMemory, ...]
    ) -> None:
        width = state.model.coef.shape[1]

        def project(settings: RidgeSettings) -> int:
            kept = memories
            if settings is not self.settings:
                kept = _with_companions((_start_penalty(width, settings),), width, settings)
            return sum(each.projected_bytes(call.call_size, width, settings) for each in kept)

        remedies: list[dict[str, Any]] = []
        if call.is_first:  # afterwards the penalty cannot change
            fixed_alpha = {"alpha": 1.0} if self.settings.alpha == "auto" else {}
            remedies = [fixed_alpha | each for each in smaller_settings(width)]
        subject = f"penalty={state.penalty!r} on {width:,} features"
        check_budget(self.settings, project, subject, remedies)


def _start_penalty(width: int, settings: RidgeSettings) -> LinearMemory:
    return PENALTIES[settings.penalty].start(width, settings)


def _with_companions(
    memories: tuple[LinearMemory, ...], width: int, settings: RidgeSettings
) -> tuple[LinearMemory, ...]:
    return with_companions(memories, COMPANIONS, settings, lambda cls: cls.start(width, settings))


def _in_content_order(call: Call) -> tuple[Call, Array | None]:
    """Merge and sort the rows. Remote ones stay in place, and get their ranks in that order."""
    if not is_numeric(call.X):
        return call, None
    is_remote = isinstance(call.X, RemoteRows)
    values = call.X if is_remote else check_array(call.X, "csr", ensure_all_finite=False)
    first, weight, _ = distinct_rows(values, call.rows, call.targets, call.weight)
    if not is_remote:
        return call.select(first, weight), None
    ranks = np.argsort(first)
    return call.select(first[ranks], weight[ranks]), ranks
