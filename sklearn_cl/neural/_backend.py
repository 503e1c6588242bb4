"""A call of a net: read the rows, grow, train under the memories, and remember the rows."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from .._core.backend import Backend, Call
from .._core.hashing import distinct_rows
from .._core.items import ItemRows
from .._typing import Array, Table
from ..features import NetInputs
from ._derivatives import Jacobian
from ._devices import (
    Autocast,
    RandomStream,
    backward_in_this_thread,
    full_precision,
    resolve_device,
)
from ._drift import TargetMoments, follow_targets, renew_units
from ._losses import LOSSES
from ._network import Network
from ._outputs import Outputs
from ._planning import choose_method, fit_budget, plan_training, shift_to_guard_against
from ._settings import NetSettings
from ._solved_head import solve_head
from ._state import NetState, extend_history
from .memory import Memories, memory_structure
from .training import train_module


@dataclass(frozen=True, eq=False)
class NetBackend(Backend):
    """Its subclasses in _mlp.py and _module.py say how X is read, and how the net starts."""

    settings: NetSettings
    network_class: type[Network]

    balances_by_weight = True

    def encode_call(self, state: NetState, call: Call) -> tuple[Call, NetInputs | None]:
        """Return the call with X as numbers, and the encoder that made them, if it took one."""
        return call, None

    def encode_query(self, state: NetState, network: Network, X: Table) -> Table:
        """Return rows that are not being learned as the numbers that ``network`` takes."""
        return X

    @abstractmethod
    def first_network(
        self, state: NetState, call: Call, encoder: NetInputs | None, device: torch.device
    ) -> Network:
        """Return the net as it is before any training. It may still have too few outputs."""

    def learn(self, state: NetState, given: Call) -> NetState:
        """Train on one task's rows, and return the state that remembers them too."""
        device = resolve_device(self.settings.device)
        # Leaving inference mode also turns gradients on, whatever the caller has set. ``cast`` is
        # the caller's own autocast, which is to hold for the training steps alone.
        with torch.inference_mode(False), backward_in_this_thread(), full_precision(device) as cast:
            # 1. Turn a raw table into numbers (for perceptrons, in _mlp.py), and shuffle the rows.
            encoded, encoder = self.encode_call(state, given)
            call = _shuffle_rows(encoded)

            # 2. Get the net to start from, with an output for each class, and its memories.
            so_far = state.model or self.first_network(state, call, encoder, device)
            method = state.method or choose_method(self.settings, so_far, call)
            settings = self.settings.with_method(method)
            outputs = Outputs.of(settings, self.network_class, call.labels)
            if call.is_first:
                start = _start(so_far, outputs, call, settings)
            else:
                start = _resume(state, encoder, outputs, call, settings, device)
            network, memories, target_moments, has_jumped = start
            settings = fit_budget(memories, network, call, settings)
            memories = memories.with_companions(network, settings)

            # 3. Build the torch module. ``inputs`` scales rows of X and sends them to its device.
            jacobian = _jacobian(network, outputs, call.X, call.rows, call.weight, device)
            module, inputs = jacobian.module, jacobian.inputs
            module.random_stream = RandomStream(inputs.device, call.rng("dropout"))
            own_cast: Autocast = nullcontext  # a regressor needs all its digits
            if outputs.are_classes:
                own_cast = network.mixed_precision(module, inputs, settings.batch_size)

            # 4. Decide how long to train, with which ridge, and which rows to hold back.
            plan = plan_training(state, call, network, jacobian, outputs, settings, has_jumped)
            call = replace(
                call,
                label_shift=shift_to_guard_against(state, call, plan, has_jumped),
                read_rows=lambda X: self.encode_query(state, network, given.read_rows(X)),
            )

            # A net whose only trained layer is a solved head skips the next two steps.
            trained, unseen, history = network, None, ()
            alpha, forgetting = state.alpha, state.estimated_forgetting
            if plan.trains:
                # 5. Minimise the rows' loss plus the memories' penalty. ``unseen`` has the outputs
                # on any rows that were measured before the net was fitted to them.
                context = memories.context(call, settings, network)
                context = context._replace(effort=plan.effort, n_solver_rows=plan.n_solver_rows)
                code = partial(outputs.code, call, network)
                module.autocast = own_cast if cast is nullcontext else cast
                memories = memories.before_training(jacobian, context)
                history, unseen, alpha = train_module(
                    network, call, jacobian, memories, settings, plan, code, self.margin_scale
                )
                module.autocast = nullcontext
                trained = network.trained_as(module)

                # 6. Estimate what has been forgotten, and add the rows to the memories.
                context = memories.context(call, settings, trained)
                step = trained.theta - network.theta
                forgetting = memories.estimated_rise(step, context, jacobian, code)
                memories = memories.with_rows(jacobian, outputs.groups(call), context)
            noise, head = plan.ridge.noise(unseen), None

            # 7. Under head="solved", replace the last layer by the discriminant of all classes.
            if settings.solves_head:
                module.autocast = own_cast
                trained, head, unseen = solve_head(
                    state.solved_head, network, trained, jacobian, call, plan, settings.is_balanced
                )

            # 8. Gather the next state, and fit a classifier's probabilities.
            names = call.X.folder_names if isinstance(call.X, ItemRows) else {}
            learned = replace(
                state,
                model=trained,
                method=method,
                memories=memories.members,
                moments=memories.moments,
                solved_head=head,
                target_moments=target_moments,
                folder_names=state.folder_names | names,
                noise=noise,
                alpha=alpha,
                estimated_forgetting=forgetting,
                history=extend_history(state.history, call.position, history),
            )
            with module.random_stream.installed():
                return self.relabelled(outputs.calibrate(learned, call, unseen, device))

    def outputs(self, state: NetState) -> Outputs:
        """Return what the outputs of a net that has learned stand for."""
        assert state.method is not None
        return Outputs.of(self.settings.with_method(state.method), self.network_class, state.labels)

    def relabelled(self, state: NetState) -> NetState:
        is_balanced = self.settings.is_balanced
        offsets = self.outputs(state).offsets(state, is_balanced=is_balanced)
        calibration = state.calibration(state.model.temperature, is_balanced)
        return replace(state, model=replace(state.model, offsets=offsets, calibration=calibration))

    def output_blocks(self, state: NetState, model: Network, X: Table) -> Iterator[Array]:
        X = self.encode_query(state, model, X)
        blocks = model.output_blocks(X, np.arange(X.shape[0]), resolve_device(self.settings.device))
        if model.offsets is not None:
            return (outputs + model.offsets for outputs in blocks)
        return map(model.target_scaling.invert, blocks)

    def jacobian(self, state: NetState, X: Table) -> Jacobian:
        X, rows = self.encode_query(state, state.model, X), np.arange(X.shape[0])
        device = resolve_device(self.settings.device)
        return _jacobian(state.model, self.outputs(state), X, rows, np.ones(len(rows)), device)

    @property
    def margin_scale(self) -> float:
        # Whichever loss "auto" becomes, it codes the classes as the squared error does.
        loss = LOSSES["squared_error" if self.settings.loss == "auto" else self.settings.loss]
        return 1.0 if self.network_class.codes_classes_by_sign else 1 / (1 - loss.other_classes)

    def structure(self) -> dict[str, str]:
        return self.settings.structure() | memory_structure(self.settings)

    def first_state(self, X: Table) -> NetState:
        return NetState()

    def read_rows(self, estimator: Any, state: NetState, X: Table) -> Table:
        if not isinstance(X, ItemRows):
            return super().read_rows(estimator, state, X)
        # A Dataset's values are checked as they are read.
        X.checked_names(state.folder_names)
        return replace(X, is_flat=True, n_jobs=self.settings.n_jobs)


def _shuffle_rows(call: Call) -> Call:
    """Order the rows by a hash, and merge equal ones. A Dataset's cannot be read for that."""
    if isinstance(call.X, ItemRows):
        order = call.rng("order").permutation(len(call.rows))
        return call.select(order, call.weight[order])
    distinct = distinct_rows(call.X, call.rows, call.targets, call.weight)
    return call.select(distinct.first, distinct.weight)


class _Start(NamedTuple):
    """What a call's training starts from."""

    network: Network
    memories: Memories
    target_moments: TargetMoments | None
    has_jumped: bool = False
    """Whether the units of a regressor's y have grown several times over."""


def _start(fresh: Network, outputs: Outputs, call: Call, settings: NetSettings) -> _Start:
    """Give a fresh net its outputs, a regressor's units, and empty memories."""
    network = outputs.add_to(fresh.with_last_bias() if settings.solves_head else fresh, call)
    target_moments = None if outputs.are_classes else TargetMoments.of(call)
    # Any ending but a trained linear layer, such as a sigmoid, has its own range.
    if target_moments and network.grows_last_layer:
        network = replace(network, target_scaling=target_moments.scaling())
    may_grow = outputs.are_classes and network.grows_last_layer
    memories = Memories.start(network, settings, may_grow=may_grow).decayed(call.decay)
    return _Start(network, memories, target_moments)


def _resume(
    state: NetState,
    encoder: NetInputs | None,
    outputs: Outputs,
    call: Call,
    settings: NetSettings,
    device: torch.device,
) -> _Start:
    """Adapt the stored net and its memories to new columns, to drift and to new classes."""
    old: Network = state.model
    if state.solved_head is not None:
        old = old.with_last_layer(state.solved_head.trained_layer)
    memories = Memories.of(state.memories, state.moments, old)
    if encoder is not None:
        narrow, old = old, old.with_inputs(encoder)
        memories = memories.widened(narrow, old)
    old = replace(old, input_scaling=old.input_scaling.settled(call.X, call.rows, call.weight))

    target_moments, has_jumped = state.target_moments, False
    if not outputs.are_classes and old.grows_last_layer:
        old, memories, target_moments, has_jumped = follow_targets(
            old, memories, target_moments, call, settings, device
        )
        if call.decay and settings.lam:
            old, memories = renew_units(old, memories, call, has_jumped)

    network = outputs.add_to(old, call)
    memories = memories.with_companions(old, settings).decayed(call.decay).grown(old, network)
    return _Start(network, memories, target_moments, has_jumped)


def _jacobian(
    network: Network, outputs: Outputs, X: Table, rows: Array, weight: Array, device: torch.device
) -> Jacobian:
    """Return the net as a torch module, together with its loss and these rows."""
    inputs = network.read(X, rows, network.device_for(device))
    inputs.preload()
    module = network.to_module(inputs.device)
    return Jacobian(module, outputs.row_loss(network), inputs, weight, network.n_outputs)
