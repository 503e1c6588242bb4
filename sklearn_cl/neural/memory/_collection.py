"""The table of a net's memories, and all of them asked together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

from ..._core.backend import Call
from ..._core.memory import with_companions
from ..._typing import Array
from ...curvature import Curvature, Diagonal, Kronecker
from .._derivatives import Jacobian
from .._devices import CPU, aligned, full_precision, to_tensor
from .._network import Network
from .._settings import NetSettings
from .._tuned import WIDE_FACTOR_RANK
from ._distillation import LwFMemory
from ._importance import MASMemory, SIMemory
from ._interface import (
    Context,
    Extent,
    ExtraRows,
    Forecast,
    InputMoments,
    InputSums,
    NetMemory,
    NewRows,
    Rows,
    Term,
)
from ._penalties import (
    Damping,
    EWCMemory,
    ExactMemory,
    KFACMemory,
    L2Memory,
    LayerwiseMemory,
    NoMemory,
    SketchMemory,
)
from ._rehearsal import Rehearsal, group_width
from ._replay import Replay

# The one place where a net's ``penalty`` is looked up.

PENALTIES: dict[str, type[NetMemory]] = {
    "none": NoMemory,
    "l2": L2Memory,
    "layerwise": LayerwiseMemory,
    "ewc": EWCMemory,
    "sketch": SketchMemory,
    "exact": ExactMemory,
    "kfac": KFACMemory,
    "si": SIMemory,
    "mas": MASMemory,
    "lwf": LwFMemory,
}
AUTOMATIC_PENALTIES = {"trained": "kfac", "solved": "lwf"}
"""What "auto" means under each head."""
COMPANIONS: list[type[NetMemory]] = [Damping, Replay, Rehearsal]


def smaller_settings(settings: NetSettings, *, is_first_call: bool) -> list[dict[str, Any]]:
    """List what to advise when the memories do not fit, best first."""
    fewer_rows: list[dict[str, Any]] = [{"replay_size": range(settings.replay_size)}]
    fewer_rows += [{"max_groups": range(1, settings.max_groups)}]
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


# All of a net's memories, which are asked together.


@dataclass(frozen=True, eq=False)
class Memories:
    members: tuple[NetMemory, ...]
    moments: InputMoments
    n_old_outputs: int = 0

    @classmethod
    def start(cls, network: Network, settings: NetSettings, *, may_grow: bool) -> Self:
        penalty = PENALTIES[settings.penalty].start(network, settings)
        extent = moments_needed(settings)
        extent = extent if may_grow or extent == Extent.ALL else Extent.NONE
        rank = penalty.rank_of_moments(settings)
        moments = InputMoments.empty(network.layers, network.theta.dtype, extent, rank)
        return cls((penalty,), moments).following(network, settings)

    @classmethod
    def of(cls, members: tuple[NetMemory, ...], moments: InputMoments | None, net: Network) -> Self:
        """Return those of a state. In format 1, a net without a penalty has no moments."""
        return cls(members, moments or InputMoments.empty(net.layers, None, Extent.NONE, None))

    @property
    def penalty(self) -> NetMemory:
        return self.members[0]

    def following(self, network: Network, settings: NetSettings) -> Self:
        """Return the memories that the settings now ask for."""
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
        first, is_last = before.layers[0], len(before.layers) == 1
        count = after.layers[0].n_inputs - first.n_inputs
        if not count:
            return self
        members = tuple(memory.widened(first, count, is_last=is_last) for memory in self.members)
        return type(self)(members, self.moments.widened(first, count))

    def grown(self, before: Network, after: Network) -> Self:
        last, members = before.layers[-1], self.members
        if count := after.layers[-1].n_outputs - last.n_outputs:
            members = tuple(memory.grown(last, count, self.moments) for memory in members)
        is_recoded = before.codes_classes_by_sign and before.n_outputs == 1 < after.n_outputs
        return type(self)(members, self.moments, 0 if is_recoded else before.n_outputs)

    def previewed(self, jacobian: Jacobian, context: Context) -> Self:
        return replace(self, members=tuple(m.previewed(jacobian, context) for m in self.members))

    def context(self, call: Call, settings: NetSettings, network: Network) -> Context:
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
        """Return H as a sum, with those terms joined that cost no more as one."""
        terms: list[Term] = []
        parts = (term for memory in self.members for term in memory.terms(context))
        for term in sorted(parts, key=lambda term: term.start):
            is_same_place = terms and terms[-1][:2] == term[:2]
            if is_same_place and (both := _joined(terms[-1].curvature, term.curvature)):
                terms[-1] = term._replace(curvature=both)
            else:
                terms.append(term)
        return terms

    def estimated_rise(
        self, step: Array, context: Context, jacobian: Jacobian, code: Callable[[Array], Array]
    ) -> float | Callable[[], float]:
        """Return the rise in the old rows' loss, as a memory has measured it or as H predicts it.

        That costs as much as a small call, so it waits until it is wanted.
        """
        for memory in self.members:
            if (rise := memory.measured_rise(context, jacobian, code)) is not None:
                return rise
        if not (self.penalty.protects and self.penalty.estimates_forgetting):
            return math.nan
        return cache(partial(_half_square, step, self.terms(context._replace(with_margins=False))))

    def extra_rows(
        self, context: Context, jacobian: Jacobian, code: Callable[[Array], Array]
    ) -> Iterator[ExtraRows]:
        for memory in self.members:
            yield from memory.extra_rows(context, jacobian, code) if memory.has_extra_rows else ()

    def held_rows(self, context: Context, jacobian: Jacobian) -> list[Rows]:
        found = (memory.held_rows(context, jacobian) for memory in self.members)
        return [rows for rows in found if rows is not None]

    def with_rows(self, jacobian: Jacobian, groups: Array, context: Context) -> Self:
        sums = InputSums(self.moments, jacobian)
        new = NewRows(jacobian, groups, sums, context.call)
        members = tuple(memory.with_rows(new, context) for memory in self.members)
        for forward in jacobian.passes(new.rng) if sums.needs_rows else ():
            sums.add(forward)
        return type(self)(members, sums.result())

    def projected_bytes(self, network: Network, call: Call, settings: NetSettings) -> int:
        call_size, dtype, last = call.call_size, network.theta.dtype, network.layers[-1]
        n_late = max(call_size.n_classes - call.n_outputs, 0)
        n_outputs = network.n_outputs + n_late
        if network.grows_last_layer:
            last = last._replace(n_outputs=n_outputs)
        layers = (*network.layers[:-1], last)
        of_moments = self.moments.max_bytes(layers, dtype)
        inputs = network.read(call.X, call.rows[:1], CPU)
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
    # In torch, as numpy's threads would go on spinning beside those of the next call.
    total, moved = 0.0, to_tensor(step, CPU).clone()
    with full_precision(CPU):
        for start, stop, curvature in terms:
            curvature = curvature.map_arrays(lambda array: aligned(array, moved))
            total += float(moved[start:stop] @ curvature.dot(moved[start:stop]))
    return total / 2


def _joined(a: Curvature, b: Curvature) -> Curvature | None:
    if isinstance(a, Diagonal) and isinstance(b, Diagonal):
        return a.plus(b)
    if isinstance(a, Kronecker) and isinstance(b, Kronecker):
        is_damping = a.inputs is b.inputs and b.outputs is None
        return replace(a, damping=a.damping + b.damping) if is_damping else None
    return None
