"""The table of a net's memories, and all of them asked together."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from ..._core.backend import Call
from ..._core.memory import with_companions
from ..._typing import Array
from ...curvature import Diagonal, Kronecker
from .._derivatives import Jacobian, max_factor_bytes
from .._devices import CPU, aligned, full_precision, to_tensor
from .._network import Network
from .._settings import NetSettings
from .._tuned import WIDE_FACTOR_RANK
from . import _penalties
from ._distillation import LwFMemory
from ._interface import (
    Code,
    Context,
    Extent,
    ExtraRows,
    Forecast,
    InputMoments,
    NetMemory,
    NewRows,
    Term,
    WeightedRows,
)
from ._rehearsal import Rehearsal, group_width
from ._replay import Replay

# The one place where a net's ``penalty`` is looked up.

PENALTIES: dict[str, type[NetMemory]] = {
    "none": _penalties.NoMemory,
    "l2": _penalties.L2Memory,
    "layerwise": _penalties.LayerwiseMemory,
    "ewc": _penalties.EWCMemory,
    "sketch": _penalties.SketchMemory,
    "exact": _penalties.ExactMemory,
    "kfac": _penalties.KFACMemory,
    "si": _penalties.SIMemory,
    "mas": _penalties.MASMemory,
    "lwf": LwFMemory,
}
AUTOMATIC_PENALTIES = {"trained": "kfac", "solved": "lwf"}
"""What "auto" means under each head."""
COMPANIONS: list[type[NetMemory]] = [_penalties.Damping, Replay, Rehearsal]


def smaller_settings(settings: NetSettings, *, is_first_call: bool) -> list[dict[str, Any]]:
    """List what to advise when the memories do not fit, best first."""
    fewer_rows: list[dict[str, Any]] = [
        {"replay_size": range(settings.replay_size)},
        {"max_groups": range(1, settings.max_groups)},
    ]
    if not is_first_call:  # the rest cannot change
        return fewer_rows
    return [
        *fewer_rows,
        {"sketch_size": range(1, settings.sketch_size or WIDE_FACTOR_RANK)},
        {"penalty": "kfac", "sketch_size": None},
        {"penalty": "kfac", "sketch_size": range(1, WIDE_FACTOR_RANK)},
        {"penalty": "ewc"},
        {"penalty": "l2"},
        {"penalty": "l2", "damping": 0, "replay_size": 0},
    ]


@dataclass(frozen=True, eq=False)
class Memories:
    """All of a net's memories during one call. The first is the one that ``penalty`` names."""

    members: tuple[NetMemory, ...]
    moments: InputMoments
    n_old_outputs: int = 0
    """As in ``Context``. ``grown`` sets it, and it holds until ``with_rows``."""

    @classmethod
    def start(cls, network: Network, settings: NetSettings, *, may_grow: bool) -> Self:
        penalty = PENALTIES[settings.penalty].start(network, settings)
        extent = moments_needed(settings)
        extent = extent if may_grow or extent == Extent.ALL else Extent.NONE
        # Where the moments are factors of the penalty itself, its size caps their rank.
        rank = settings.sketch_size if penalty.needs_moments == Extent.ALL else None
        moments = InputMoments.empty(network.layers, network.theta.dtype, extent, rank)
        return cls((penalty,), moments).with_companions(network, settings)

    @property
    def penalty(self) -> NetMemory:
        return self.members[0]

    def with_companions(self, network: Network, settings: NetSettings) -> Self:
        """Keep, start or drop damping, replay and rehearsal, as the settings now ask."""
        members = with_companions(
            self.members, COMPANIONS, settings, lambda cls: cls.start(network, settings)
        )
        return replace(self, members=members)

    def decayed(self, factor: float) -> Self:
        if factor == 1:
            return self
        members = tuple(memory.decayed(factor) for memory in self.members)
        return type(self)(members, self.moments.decayed(factor))

    def widened(self, before: Network, after: Network) -> Self:
        """Make room for the inputs that the net has gained."""
        first, is_last = before.layers[0], len(before.layers) == 1
        count = after.layers[0].n_inputs - first.n_inputs
        if not count:
            return self
        members = tuple(memory.widened(first, count, is_last=is_last) for memory in self.members)
        own, *later = self.moments.inputs
        own = own and own.with_zeros(np.full(count, first.n_inputs))
        return type(self)(members, replace(self.moments, inputs=(own, *later)))

    def grown(self, before: Network, after: Network) -> Self:
        """Make room for the outputs that the net has gained."""
        last, members = before.layers[-1], self.members
        if count := after.layers[-1].n_outputs - last.n_outputs:
            members = tuple(memory.grown(last, count, self.moments) for memory in members)
        is_recoded = before.codes_classes_by_sign and before.n_outputs == 1 < after.n_outputs
        return type(self)(members, self.moments, 0 if is_recoded else before.n_outputs)

    def before_training(self, jacobian: Jacobian, context: Context) -> Self:
        members = tuple(memory.before_training(jacobian, context) for memory in self.members)
        return replace(self, members=members)

    def context(self, call: Call, settings: NetSettings, network: Network) -> Context:
        """Return what each may look at. It goes out of date whenever they change."""
        return Context(
            call,
            settings,
            network,
            self.moments,
            self.penalty,
            has_extra_rows=any(memory.has_extra_rows for memory in self.members),
            covered_share=max(memory.covered_share for memory in self.members),
            n_old_outputs=self.n_old_outputs,
        )

    def terms(self, context: Context) -> list[Term]:
        """Return H as a sum. Two diagonals, or a factored term and its damping, become one term."""
        terms: list[Term] = []
        parts = (term for memory in self.members for term in memory.terms(context))
        for term in sorted(parts, key=lambda term: term.start):
            new = term.curvature
            old = terms[-1].curvature if terms and terms[-1][:2] == term[:2] else None
            if isinstance(old, Diagonal) and isinstance(new, Diagonal):
                terms[-1] = term._replace(curvature=old.plus(new))
            elif (
                isinstance(old, Kronecker)
                and isinstance(new, Kronecker)
                and old.inputs is new.inputs
                and new.outputs is None  # which makes it a damping
            ):
                terms[-1] = term._replace(curvature=replace(old, damping=old.damping + new.damping))
            else:
                terms.append(term)
        return terms

    def estimated_rise(
        self, step: Array, context: Context, jacobian: Jacobian, code: Code
    ) -> float | Callable[[], float]:
        """Return the rise in the old rows' loss, as a memory has measured it or as H predicts it.

        The latter costs as much as a small call, so it comes as a function to call when wanted.
        """
        for memory in self.members:
            if (rise := memory.measured_rise(context, jacobian, code)) is not None:
                return rise
        if not (self.penalty.protects and self.penalty.estimates_forgetting):
            return math.nan
        if context.call.is_first:  # "l2" has its H from the start, but there are no old rows
            return 0.0
        return cache(partial(_half_square, step, self.terms(context._replace(with_margins=False))))

    def extra_rows(self, context: Context, jacobian: Jacobian, code: Code) -> list[ExtraRows]:
        suppliers = (memory for memory in self.members if memory.has_extra_rows)
        return [rows for each in suppliers for rows in each.extra_rows(context, jacobian, code)]

    def solver_rows(self, context: Context, jacobian: Jacobian) -> list[WeightedRows]:
        found = (memory.solver_rows(context, jacobian) for memory in self.members)
        return [rows for rows in found if rows is not None]

    def with_rows(self, jacobian: Jacobian, groups: Array, context: Context) -> Self:
        """Remember the rows that have just been learned."""
        new = NewRows(jacobian, groups, self.moments, context.call)
        members = tuple(memory.with_rows(new, context) for memory in self.members)
        return type(self)(members, new.total_moments())

    def projected_bytes(self, network: Network, call: Call, settings: NetSettings) -> int:
        """Return the most that they can take once the whole call, with its late classes, ends."""
        call_size, dtype, last = call.call_size, network.theta.dtype, network.layers[-1]
        n_late = max(call_size.n_classes - call.n_outputs, 0)
        n_outputs = network.n_outputs + n_late
        if network.grows_last_layer:
            last = last._replace(n_outputs=n_outputs)
        layers = (*network.layers[:-1], last)
        of_moments = [
            max_factor_bytes(factor, layer.shape[1], dtype) if factor else 0
            for factor, layer in zip(self.moments.inputs, layers, strict=True)
        ]
        inputs = network.device_rows(call.X, call.rows[:1], CPU)
        row_bytes = inputs.row_bytes + call.targets[:1].nbytes
        inherited = of_moments[-1] * min(n_late, call_size.n_tasks - 1) * network.grows_last_layer
        width = group_width(call, network, inputs, settings)
        forecast = Forecast(call_size, layers, n_outputs, dtype, row_bytes, inherited, width)
        return sum(of_moments) + sum(m.projected_bytes(forecast, settings) for m in self.members)


def moments_needed(settings: NetSettings) -> Extent:
    penalty = PENALTIES[settings.penalty]
    companions = (cls for cls in COMPANIONS if cls.is_wanted(settings, penalty))
    return max(cls.needs_moments for cls in (penalty, *companions))


def memory_structure(settings: NetSettings) -> dict[str, str]:
    """Damping cannot start or stop in mid-stream, unless the penalty keeps its moments anyway."""
    if settings.penalty == "auto":  # which may turn out to keep none
        settings = replace(settings, penalty=AUTOMATIC_PENALTIES["solved"])
    penalty = PENALTIES[settings.penalty]
    if not penalty.protects or penalty.needs_moments == Extent.ALL:
        return {}
    return {"damping": "on" if moments_needed(settings) == Extent.ALL else "off"}


def _half_square(step: Array, terms: list[Term]) -> float:
    """Return ½·stepᵀ·H·step."""
    # In torch, as numpy's threads would go on spinning beside those of the next call.
    total, moved = 0.0, to_tensor(step, CPU).clone()
    with full_precision(CPU):
        for start, stop, curvature in terms:
            curvature = curvature.map_arrays(lambda array: aligned(array, moved))
            total += float(moved[start:stop] @ curvature.dot(moved[start:stop]))
    return total / 2
