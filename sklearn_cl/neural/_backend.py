"""A call of a net: grow, train under the memories, and let them remember the rows."""

import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from .._core.backend import Backend, Call
from .._core.hashing import distinct_rows
from .._core.items import ItemRows
from .._typing import Array, Table
from ..features import as_rows
from . import _tuned
from ._architecture import Architecture
from ._derivatives import Jacobian
from ._devices import RandomStream, backward_in_this_thread, full_precision, resolve_device
from ._losses import LOSSES
from ._network import Network
from ._outputs import ClassOutputs, LabelOutputs, Outputs, SolvedOutputs, ValueOutputs
from ._planning import check_width, chosen_method, planned, within_budget, without_sampling_noise
from ._reading import read_call, read_query, warn_of_unknown_columns, with_inputs
from ._renewal import with_renewed_units
from ._settings import NetSettings
from ._solved_head import coverage, with_solved_head
from ._state import NetState
from .memory import Memories, memory_structure
from .training import Objective, Plan, Ridge, Subject, Unseen, train


@dataclass(frozen=True, eq=False)
class NetBackend(Backend):
    settings: NetSettings
    architecture: Architecture
    is_classifier: bool
    is_multilabel: bool = False

    balances_by_weight = True

    @property
    def outputs(self) -> Outputs:
        # Whichever loss "auto" becomes, it codes the classes as the squared error does.
        loss = LOSSES["squared_error" if self.settings.loss == "auto" else self.settings.loss]
        kind: type[Outputs] = SolvedOutputs if self.settings.solves_head else ClassOutputs
        kind = LabelOutputs if self.is_multilabel else kind if self.is_classifier else ValueOutputs
        return kind(loss, self.architecture.network_class.codes_classes_by_sign)

    @property
    def margin_scale(self) -> float:
        return self.outputs.margin_scale

    def structure(self) -> dict[str, str]:
        of_memories = memory_structure(self.settings)
        return self.settings.structure() | of_memories | self.architecture.structure()

    def first_state(self, X: Table) -> NetState:
        return NetState(row_shape=self.architecture.row_shape(X))

    def read_rows(self, estimator: Any, state: NetState, X: Table) -> Table:
        if isinstance(X, ItemRows):  # whose values are checked as they are read
            X.checked_names(state.folder_names)
            X = self.architecture.flattened(X, state.row_shape)
            return replace(X, is_flat=True, n_jobs=self.settings.n_jobs)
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
        device = resolve_device(self.settings.device)
        # Leaving inference mode also turns gradients on, whatever the caller has set.
        with torch.inference_mode(False), backward_in_this_thread(), full_precision(device) as cast:
            state, call = self._suiting(state)._read(state, call, device)
            return self._suiting(state)._learned(state, call, device, cast)

    def relabelled(self, state: NetState) -> NetState:
        is_balanced = self.settings.is_balanced
        offsets = self._suiting(state).outputs.offsets(state, is_balanced=is_balanced)
        calibration = state.calibration(state.model.temperature, is_balanced)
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
        X, rows = read_query(state, state.model, X), np.arange(X.shape[0])
        return self._suiting(state)._jacobian(state.model, X, rows, np.ones(len(rows)))

    def _suiting(self, state: NetState) -> Self:
        """Follow what the first call has fixed: the kind of target, and what "auto" means."""
        is_multilabel = state.labels is not None and state.labels.is_multilabel
        settings = self.settings.under(state.method) if state.method else self.settings
        return replace(self, settings=settings, is_multilabel=is_multilabel)

    def _read(self, state: NetState, call: Call, device: torch.device) -> tuple[NetState, Call]:
        """Return the call's distinct rows as numbers, and a state whose net takes those."""
        encoder, n_outputs = None, self.outputs.n_outputs(call)
        if (head := state.solved_head) is not None:
            state = replace(state, model=state.model.with_last_layer(head.trained_layer))
        if self.takes_new_columns():
            encoder, call = read_call(state, call)
        if call.is_first or encoder:
            per_column = self.architecture.weights_per_column(n_outputs)
            check_width(call.X.shape[1], per_column, self.settings)
        if encoder and not call.is_first:
            state = with_inputs(state, encoder)
        if isinstance(call.X, ItemRows):
            state = replace(state, folder_names=call.X.checked_names(state.folder_names))
            order = call.rng("order").permutation(len(call.rows))
            call = call.select(order, call.weight[order])
        else:
            distinct = distinct_rows(call.X, call.rows, call.targets, call.weight)
            call = call.select(distinct.first, distinct.weight)
            state = _noting_repeat(state, distinct.digest)
        if call.is_first:
            first = self.architecture.first_network(
                call, n_outputs, state.row_shape, device, encoder
            )
            method = chosen_method(self.settings, first, call)
            first = first.with_last_bias() if method.head == "solved" else first
            state = replace(state, model=first, method=method)
        return state, call

    def _learned(self, state: NetState, call: Call, device: torch.device, cast: Any) -> NetState:
        """Grow the net, train it, remember the rows, solve the last layer and calibrate."""
        state, call, has_jumped = self._in_fitting_units(state, call, device)
        if not call.is_first and call.decay and self.settings.lam:
            state = with_renewed_units(state, call, has_jumped)
        network, memories, settings = self._before_training(state, call)
        plan, ridge = planned(state, call, network, self.outputs, settings)
        plan = plan._replace(needs_precision=has_jumped and settings.learning_rate == "auto")
        call = without_sampling_noise(state, call) if plan.may_solve else call

        jacobian = self._jacobian(network, call.X, call.rows, call.weight)
        module, inputs, unseen = jacobian.module, jacobian.inputs, None
        own_cast: Any = nullcontext
        if self.is_classifier:  # a regressor needs all its digits
            own_cast = network.mixed_precision(module, inputs, settings.batch_size)
        module.random_stream = RandomStream(inputs.device, call.rng("dropout"))
        to_carry = state.solved_head if plan.trains and call.decay else None
        if to_carry is not None and settings.learning_rate == "auto":
            share = coverage(to_carry.moments, module, inputs) / _tuned.FULL_COVERAGE
            plan = plan._replace(rate_factor=min(share, 1.0) ** _tuned.POWER_OF_COVERAGE)
        if plan.trains:
            context = memories.context(call, settings, network)
            context = context._replace(effort=plan.effort, n_held_rows=plan.n_held_rows)
            module.autocast = own_cast if cast is nullcontext else cast
            memories = memories.previewed(jacobian, context)
            backend = replace(self, settings=settings)
            state, unseen = backend._trained(state, network, memories, jacobian, call, plan, ridge)
            module.autocast = nullcontext
            state = backend._remembering(state, network, memories, jacobian, call)
        else:
            state = replace(
                state, model=network, memories=memories.members, moments=memories.moments
            )

        if settings.solves_head:
            modules = [network.to_module(inputs.device), module] if to_carry else [module]
            for each in modules:
                each.autocast, each.random_stream = own_cast, module.random_stream
            solved, head, unseen = with_solved_head(
                state.model,
                state.solved_head,
                modules,
                inputs,
                call,
                plan.spared,
                settings.is_balanced,
            )
            state = replace(state, model=solved, solved_head=head)
        with module.random_stream.installed():
            return self.relabelled(self.outputs.calibrated(state, call, unseen, device))

    def _in_fitting_units(
        self, state: NetState, call: Call, device: torch.device
    ) -> tuple[NetState, Call, bool]:
        """Change the units of X or y if they no longer suit, and keep what has been learned.

        Return also whether those of y have grown several times over.
        """
        kept = 0.0
        if not call.is_first:
            scaling = state.model.input_scaling.settled(call.X, call.rows, call.weight)
            state = replace(state, model=replace(state.model, input_scaling=scaling))
            has_rows = any(memory.has_extra_rows for memory in state.memories)
            strength = self.settings.strength(call, state.memories[0])
            kept = call.decay * (1.0 if has_rows else min(strength, 1.0))
        state, gain = self.outputs.following_targets(state, call, kept, device)
        if gain == 1:
            return state, call, False
        if has_jumped := gain < 1 / _tuned.MAX_DRIFT_OF_UNITS:
            # The old outputs are now near zero, so their Jacobian no longer holds the hidden units.
            call = replace(call, label_shift=_tuned.SHIFT_OF_NEW_UNITS)
        memories = tuple(memory.rescaled(gain, state.model.layers[-1]) for memory in state.memories)
        return replace(state, memories=memories), call, has_jumped

    def _before_training(
        self, state: NetState, call: Call
    ) -> tuple[Network, Memories, NetSettings]:
        """Return the net with all the outputs that the call needs, and memories to match."""
        settings, outputs, n_outputs = self.settings, self.outputs, self.outputs.n_outputs(call)
        before: Network = state.model
        if not before.can_have(n_outputs):
            raise ValueError(outputs.cannot_resize.format(before.n_outputs, n_outputs))
        network = before.grown(n_outputs, outputs.new_output_bias, call.rng("outputs"))
        network = outputs.prepared(network, call)
        may_grow = outputs.may_grow and network.grows_last_layer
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
        settings, code = self.settings, partial(self.outputs.coded, call, network)
        context = memories.context(call, settings, network)
        strength = settings.strength(call, memories.penalty)
        anchor = settings.ridge_anchor(call, memories.penalty)
        terms = memories.terms(context) if strength else []
        objective = Objective(
            code,
            gradient=memories.penalty.gradient,
            # H describes the net under the old statistics.
            holds_statistics=bool(terms) or memories.penalty.holds_statistics,
            extra_rows=list(memories.extra_rows(context, jacobian, code)),
            held_rows=memories.held_rows(context, jacobian),
            terms=terms,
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
        code = partial(self.outputs.coded, call, after)
        rise = memories.estimated_rise(after.theta - before.theta, context, jacobian, code)
        memories = memories.with_rows(jacobian, self.outputs.groups(call), context)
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
        loss = self.outputs.row_loss(network)
        return Jacobian(network.to_module(inputs.device), loss, inputs, weight, network.n_outputs)


def _noting_repeat(state: NetState, digest: int) -> NetState:
    is_repeat = digest == state.last_digest
    if is_repeat and not state.has_warned_of_repeat:
        warnings.warn(
            "These are the previous call's rows again, and they now count twice. To make "
            "several passes over a task, raise max_epochs and call partial_fit once.",
            UserWarning,
            stacklevel=8,
        )
    has_warned = state.has_warned_of_repeat or is_repeat
    return replace(state, last_digest=digest, has_warned_of_repeat=has_warned)
