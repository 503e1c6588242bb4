"""A call of a net: grow, train under the memories, and let them remember the rows."""

import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .._core.backend import Backend, Call
from .._core.hashing import distinct_rows
from .._typing import Array, Table
from ..features import as_rows
from . import _tuned
from ._architecture import Architecture
from ._derivatives import Jacobian
from ._devices import RandomStream, backward_in_this_thread, full_precision, resolve_device
from ._heads import Head
from ._network import Network
from ._planning import check_width, planned, within_budget, without_sampling_noise
from ._reading import read_call, read_query, warn_of_unknown_columns, with_inputs
from ._renewal import with_renewed_units
from ._settings import NetSettings
from ._state import NetState
from .memory import Memories, memory_structure
from .training import Objective, Plan, Ridge, Subject, Unseen, train


@dataclass(frozen=True, eq=False)
class NetBackend(Backend):
    settings: NetSettings
    architecture: Architecture
    head: Head

    balances_by_weight = True

    @property
    def margin_scale(self) -> float:
        return self.head.margin_scale

    def structure(self) -> dict[str, str]:
        of_memories = memory_structure(self.settings)
        return self.settings.structure() | of_memories | self.architecture.structure()

    def first_state(self, X: Table) -> NetState:
        return NetState(row_shape=self.architecture.row_shape(X))

    def read_rows(self, estimator: Any, state: NetState, X: Table) -> Table:
        if self.takes_new_columns() and not sparse.issparse(X):
            return as_rows(X)
        return super().read_rows(estimator, state, self.architecture.flattened(X, state.row_shape))

    def takes_new_columns(self) -> bool:
        return self.architecture.network_class.reads_raw_tables

    def has_fixed_outputs(self, state: NetState, X: Table) -> bool:
        device = resolve_device(self.settings.device)
        with torch.inference_mode(False), full_precision(device):
            return self.architecture.has_fixed_outputs(X, state.row_shape, device)

    def learn(self, state: NetState, call: Call) -> NetState:
        self, inputs = replace(self, head=self.head.suiting(state)), None
        if self.takes_new_columns():
            inputs, call = read_call(state, call)
        if call.is_first or inputs:
            per_column = self.architecture.weights_per_column(self.head.n_outputs(call))
            check_width(call.X.shape[1], per_column, self.settings)
        if inputs and not call.is_first:
            state = with_inputs(state, inputs)
        distinct = distinct_rows(call.X, call.rows, call.targets, call.weight)
        call = call.select(distinct.first, distinct.weight)
        state = _noting_repeat(state, distinct.digest)
        device = resolve_device(self.settings.device)
        # Leaving inference mode also turns gradients on, whatever the caller has set.
        with torch.inference_mode(False), backward_in_this_thread(), full_precision(device) as cast:
            if call.is_first:
                n_outputs, shape = self.head.n_outputs(call), state.row_shape
                first = self.architecture.first_network(call, n_outputs, shape, device, inputs)
                state = replace(state, model=first)
            state, call = self._in_fitting_units(state, call, device)
            if not call.is_first and call.decay and self.settings.lam:
                state = with_renewed_units(state, call)
            network, memories, settings = self._before_training(state, call)
            self = replace(self, settings=settings)
            jacobian = self._jacobian(network, call.X, call.rows, call.weight)
            plan, ridge = planned(state, call, network, self.head, settings)
            call = without_sampling_noise(state, call) if plan.may_solve else call
            context = memories.context(call, settings, network)
            context = context._replace(effort=plan.effort, n_held_rows=plan.n_held_rows)
            memories = memories.previewed(jacobian, context)
            flat = jacobian.module
            flat.random_stream = RandomStream(jacobian.inputs.device, call.rng("dropout"))
            flat.autocast = cast
            state, unseen = self._trained(state, network, memories, jacobian, call, plan, ridge)
            flat.autocast = nullcontext
            state = self._remembering(state, network, memories, jacobian, call)
            with flat.random_stream.installed():
                return self.relabelled(self.head.calibrated(state, call, unseen, device))

    def relabelled(self, state: NetState) -> NetState:
        offsets = self.head.suiting(state).offsets(state, is_balanced=self.settings.is_balanced)
        calibration = state.calibration(state.model.temperature, self.settings.is_balanced)
        return replace(state, model=replace(state.model, offsets=offsets, calibration=calibration))

    def output_blocks(self, state: NetState, model: Network, X: Table) -> Iterator[Array]:
        if self.takes_new_columns() and model is state.model:
            warn_of_unknown_columns(state, X)
        X = read_query(state, model, X)
        blocks = model.output_blocks(X, np.arange(X.shape[0]), resolve_device(self.settings.device))
        if model.offsets is not None:
            return (outputs + model.offsets for outputs in blocks)
        return map(model.target_scaling.invert, blocks)

    def jacobian(self, state: NetState, X: Table) -> Jacobian:
        self, X = replace(self, head=self.head.suiting(state)), read_query(state, state.model, X)
        return self._jacobian(state.model, X, np.arange(X.shape[0]), np.ones(X.shape[0]))

    def _in_fitting_units(
        self, state: NetState, call: Call, device: torch.device
    ) -> tuple[NetState, Call]:
        """Change the units of X or y if they no longer suit, and keep what has been learned."""
        kept = 0.0
        if not call.is_first:
            scaling = state.model.input_scaling.settled(call.X, call.rows, call.weight)
            state = replace(state, model=replace(state.model, input_scaling=scaling))
            has_rows = any(memory.has_extra_rows for memory in state.memories)
            strength = self.settings.strength(call, state.memories[0])
            kept = call.decay * (1.0 if has_rows else min(strength, 1.0))
        state, gain = self.head.following_targets(state, call, kept, device)
        if gain == 1:
            return state, call
        if gain < 1 / _tuned.MAX_DRIFT_OF_UNITS:
            # The old outputs are now near zero, so their Jacobian no longer holds the hidden units.
            call = replace(call, label_shift=_tuned.SHIFT_OF_NEW_UNITS)
        last = state.model.layers[-1]
        return replace(state, memories=tuple(m.rescaled(gain, last) for m in state.memories)), call

    def _before_training(
        self, state: NetState, call: Call
    ) -> tuple[Network, Memories, NetSettings]:
        """Return the net with all the outputs that the call needs, and memories to match."""
        settings, head, n_outputs = self.settings, self.head, self.head.n_outputs(call)
        before: Network = state.model
        if not before.can_have(n_outputs):
            raise ValueError(head.cannot_resize.format(before.n_outputs, n_outputs))
        network = before.grown(n_outputs, head.new_output_bias, call.rng("outputs"))
        network = head.prepared(network, call)
        may_grow = head.may_grow and network.grows_last_layer
        if call.is_first:
            memories = Memories.start(network, settings, may_grow=may_grow).decayed(call.decay)
        else:
            memories = Memories.of(state.memories, state.moments, before)
            memories = memories.following(before, settings).decayed(call.decay)
            memories = memories.grown(before, network)
        settings = within_budget(memories, network, call, settings, may_grow=may_grow)
        return network, memories.following(network, settings), settings

    def _trained(
        self,
        state: NetState,
        network: Network,
        memories: Memories,
        jacobian: Jacobian,
        call: Call,
        plan: Plan,
        ridge: Ridge,
    ) -> tuple[NetState, Unseen | None]:
        settings, code = self.settings, partial(self.head.coded, call, network)
        context = memories.context(call, settings, network)
        strength = settings.strength(call, memories.penalty)
        anchor = settings.ridge_anchor(call, memories.penalty)
        objective = Objective(
            code,
            extra_rows=list(memories.extra_rows(context, jacobian, code)),
            held_rows=memories.held_rows(context, jacobian),
            terms=memories.terms(context) if strength else [],
            strength=strength,
            ridge=ridge,
            ridge_anchor=_tuned.FIRST_ANCHOR if call.is_first and ridge.by_noise else anchor,
        )
        read_rows = call.read_rows
        call = replace(call, read_rows=lambda X: read_query(state, network, read_rows(X)))
        subject = Subject(jacobian.module, network, call, self.margin_scale)
        history, unseen, alpha = train(subject, jacobian, objective, settings, plan)
        state = replace(state, noise=ridge.noise(unseen), alpha=alpha)
        return state.with_epochs(call.position, history), unseen

    def _remembering(
        self, state: NetState, before: Network, memories: Memories, jacobian: Jacobian, call: Call
    ) -> NetState:
        after = before.trained_as(jacobian.module)
        context = memories.context(call, self.settings, after)
        code = partial(self.head.coded, call, after)
        rise = memories.estimated_rise(after.theta - before.theta, context, jacobian, code)
        memories = memories.with_rows(jacobian, self.head.groups(call), context)
        return replace(
            state,
            model=after,
            memories=memories.members,
            moments=memories.moments,
            estimated_forgetting=rise,
        )

    def _jacobian(self, network: Network, X: Table, rows: Array, weight: Array) -> Jacobian:
        inputs = network.read(X, rows, network.device_for(resolve_device(self.settings.device)))
        inputs.preload()
        loss = self.head.row_loss(network)
        return Jacobian(network.to_module(inputs.device), loss, inputs, weight, network.n_outputs)


def _noting_repeat(state: NetState, digest: int) -> NetState:
    is_repeat = digest == state.last_digest
    if is_repeat and not state.has_warned_of_repeat:
        warnings.warn(
            "These are the previous call's rows again, and they now count twice. To make "
            "several passes over a task, raise max_epochs and call partial_fit once.",
            UserWarning,
            stacklevel=7,
        )
    has_warned = state.has_warned_of_repeat or is_repeat
    return replace(state, last_digest=digest, has_warned_of_repeat=has_warned)
