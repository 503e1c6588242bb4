"""A call of a net: read the rows, grow, train under the memories, and remember the rows."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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
from ._drift import TargetMoments, renew_hidden_units, rescale_targets
from ._losses import LOSSES
from ._network import Network
from ._outputs import Outputs
from ._planning import adjust_label_shift, choose_method, keep_within_budget, plan_training
from ._settings import NetSettings
from ._solved_head import solve_head
from ._state import NetState, extend_history
from .memory import Extent, InputMoments, Memories, memory_structure
from .training import train_module


@dataclass(frozen=True, eq=False)
class NetBackend(Backend):
    """Its subclasses in _mlp.py and _module.py say how X is read, and how the net starts.

    A net has two forms. A ``Network`` is arrays, which the state keeps and nothing changes. A
    ``FlatModule`` is the torch module that a call makes from it, and trains in place.
    """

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
        """Train on one task's rows, and return the state that remembers them too.

        ``given.X`` is (n, n_values), with an image as one vector, or for a perceptron a raw table.
        """
        device = resolve_device(self.settings.device)
        # Leaving inference mode also turns gradients on, whatever the caller has set. ``cast`` is
        # the caller's own autocast, which is to hold for the training steps alone.
        with torch.inference_mode(False), backward_in_this_thread(), full_precision(device) as cast:
            # 1. Turn a raw table into numbers (for perceptrons, in _mlp.py). Shuffle the rows by a
            # hash, which merges equal ones. A Dataset's cannot be read for that.
            call, encoder = self.encode_call(state, given)
            if isinstance(call.X, ItemRows):
                order = call.rng("order").permutation(len(call.rows))
                call = call.select(order, call.weight[order])
            else:
                distinct = distinct_rows(call.X, call.rows, call.targets, call.weight)
                call = call.select(distinct.first, distinct.weight)

            # 2. Get the net to start from, with an output for each class, and its memories.
            network = state.model or self.first_network(state, call, encoder, device)
            method = state.method or choose_method(self.settings, network, call)
            settings = self.settings.with_method(method)
            outputs = Outputs.of(settings, self.network_class, call.labels)
            if call.is_first:
                start = _prepare_new_net(network, outputs, call, settings)
            else:
                start = _adapt_stored_net(state, encoder, outputs, call, settings, device)
            network, memories, target_moments, has_jumped = start
            settings = keep_within_budget(memories, network, call, settings)
            memories = memories.with_companions(network, settings)  # rehearsal may have no room

            # 3. Build the torch module, and ``inputs``, which gives it rows of X as tensors.
            # ``jacobian`` carries both and the loss from here on, also to steps that need no J.
            jacobian = _build_jacobian(network, outputs, call.X, call.rows, call.weight, device)
            module, inputs = jacobian.module, jacobian.inputs
            module.random_stream = RandomStream(inputs.device, call.rng("dropout"))
            own_cast: Autocast = nullcontext  # a regressor needs all its digits
            if outputs.are_classes:
                own_cast = network.mixed_precision(module, inputs, settings.batch_size)

            # 4. Decide how long to train, with which ridge, and which rows to spare.
            plan = plan_training(state, call, network, jacobian, outputs, settings, has_jumped)
            call = replace(
                call,
                label_shift=adjust_label_shift(state, call, plan, has_jumped),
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
                code = partial(outputs.code_targets, call, network)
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
                memories = memories.with_rows(jacobian, outputs.replay_groups(call), context)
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
        """Set each class's offsets from its share of the rows, after a call or ``relabel``."""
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
        weight, device = np.ones(len(rows)), resolve_device(self.settings.device)
        return _build_jacobian(state.model, self.outputs(state), X, rows, weight, device)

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


_Start = tuple[Network, Memories, TargetMoments | None, bool]
"""What training starts from. The last is whether the units of y have grown several times over."""


def _prepare_new_net(fresh: Network, outputs: Outputs, call: Call, settings: NetSettings) -> _Start:
    """Give a fresh net its outputs, a regressor's units of y, and empty memories."""
    network = outputs.grow(fresh.with_last_bias() if settings.solves_head else fresh, call)
    target_moments = None if outputs.are_classes else TargetMoments.of(call)
    # Any ending but a trained linear layer, such as a sigmoid, has its own range.
    if target_moments and network.grows_last_layer:
        network = replace(network, target_scaling=target_moments.scaling())
    may_grow = outputs.are_classes and network.grows_last_layer
    memories = Memories.start(network, settings, may_grow=may_grow).decayed(call.decay)
    return network, memories, target_moments, False


def _adapt_stored_net(
    state: NetState,
    encoder: NetInputs | None,
    outputs: Outputs,
    call: Call,
    settings: NetSettings,
    device: torch.device,
) -> _Start:
    """Adapt the stored net and its memories to new columns, to drift and to new classes."""
    old: Network = state.model
    if state.solved_head is not None:  # the solved layer only predicts
        old = old.with_last_layer(state.solved_head.trained_layer)
    # In format 1, a net without a penalty has no moments.
    moments = state.moments or InputMoments.empty(old.layers, None, Extent.NONE, None)
    memories = Memories(state.memories, moments)
    if encoder is not None:
        narrow, old = old, old.with_inputs(encoder)
        memories = memories.widened(narrow, old)
    scaling = old.input_scaling.with_final_unit(call.X, call.rows, call.weight)
    old = replace(old, input_scaling=scaling)

    target_moments, has_jumped = state.target_moments, False
    if not outputs.are_classes and old.grows_last_layer:
        old, memories, target_moments, has_jumped = rescale_targets(
            old, memories, target_moments, call, settings, device
        )
        if call.decay and settings.lam:
            old, memories = renew_hidden_units(old, memories, call, has_jumped)

    network = outputs.grow(old, call)
    memories = memories.with_companions(old, settings).decayed(call.decay).grown(old, network)
    return network, memories, target_moments, has_jumped


def _build_jacobian(
    network: Network, outputs: Outputs, X: Table, rows: Array, weight: Array, device: torch.device
) -> Jacobian:
    """Make the net's torch module, and put it together with its loss and these rows."""
    inputs = network.device_rows(X, rows, network.device_for(device))
    inputs.preload()
    module = network.to_module(inputs.device)
    return Jacobian(module, outputs.row_loss(network), inputs, weight, network.n_outputs)
