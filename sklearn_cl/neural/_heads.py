"""What a net's outputs stand for: classes, or values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from .._base import Call
from .._utils.typing import Array
from ._calibration import TEMPERATURES, log_losses
from ._losses import RowLoss
from ._state import NetState
from ._target_units import TargetMoments, in_fitting_units
from ._tuned import CLASSIFIER_TRAINING, REGRESSOR_TRAINING, TrainingDefaults
from .networks import Network
from .tensors import Scaling

# Rows come in random order, and this many fix one temperature well enough.
_CALIBRATION_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Head(ABC):
    loss: type[RowLoss]
    by_sign: bool
    """The network's ``codes_classes_by_sign``."""

    training: ClassVar[TrainingDefaults]
    may_grow: ClassVar[bool]
    cannot_resize: ClassVar[str]
    """The message for a module whose number of outputs is wrong and fixed."""

    @abstractmethod
    def coded(self, call: Call, network: Network, targets: Array) -> Array:
        """Turn targets, as a ``Call`` has them, into those that the loss takes."""

    @abstractmethod
    def groups(self, call: Call) -> Array:
        """Return a number for each row. Stored rows are shared evenly between those numbers."""

    @abstractmethod
    def prepared(self, network: Network, call: Call) -> Network:
        """Set what the net must know of the targets before it trains on them."""

    def following_targets(
        self, state: NetState, call: Call, kept: float, device: torch.device
    ) -> tuple[NetState, float]:
        """Let the units of the outputs follow y. Return also the factor on the last layer.

        ``kept`` is the factor by which the old rows still count.
        """
        return state, 1.0

    def concluded(self, state: NetState, call: Call, device: torch.device) -> NetState:
        """Keep whatever else is needed of the call's rows, once they have been learned."""
        return state

    def n_outputs(self, call: Call) -> int:
        return call.n_outputs

    @property
    def new_output_bias(self) -> float:
        return 0.0

    @property
    def margin_scale(self) -> float:
        return 1.0


class ClassHead(Head):
    training = CLASSIFIER_TRAINING
    may_grow = True
    cannot_resize = (
        "module has {} outputs for {} classes, and does not end in a trained Linear layer that "
        "could be resized. End it in a Linear, with no sigmoid. Or give it one output per class, "
        "and pass all classes to the first partial_fit."
    )

    def n_outputs(self, call: Call) -> int:
        return 1 if self.by_sign and call.n_outputs <= 2 else call.n_outputs

    @property
    def new_output_bias(self) -> float:
        """A late class starts as "not this class" on every row."""
        return -1.0 if self.by_sign else self.loss.other_classes

    @property
    def margin_scale(self) -> float:
        return 1.0 if self.by_sign else 1 / (1 - self.loss.other_classes)

    def coded(self, call: Call, network: Network, targets: Array) -> Array:
        outputs = [1] if self.by_sign and call.n_outputs <= 2 else np.arange(call.n_outputs)
        return np.where(targets[:, None] == outputs, 1.0, self.new_output_bias)

    def groups(self, call: Call) -> Array:
        return call.targets

    def prepared(self, network: Network, call: Call) -> Network:
        return replace(network, is_binary=call.n_outputs > network.n_outputs)

    def concluded(self, state: NetState, call: Call, device: torch.device) -> NetState:
        if self.loss.gives_probabilities or call.n_outputs == 1:
            return state
        sample = slice(_CALIBRATION_ROWS)
        outputs = state.model.outputs(call.X, call.rows[sample], device)
        losses = call.weight.sum() * log_losses(outputs, call.targets[sample], call.weight[sample])
        if state.calibration_losses is not None:
            losses = call.decay * state.calibration_losses + losses
        model = replace(state.model, temperature=float(TEMPERATURES[losses.argmin()]))
        return replace(state, model=model, calibration_losses=losses)


class ValueHead(Head):
    training = REGRESSOR_TRAINING
    may_grow = False
    cannot_resize = (
        "module has {} outputs for {} targets, and does not end in a trained Linear layer that "
        "could be resized. Give it one output per target."
    )

    def coded(self, call: Call, network: Network, targets: Array) -> Array:
        return network.target_scaling.apply(targets)

    def groups(self, call: Call) -> Array:
        return np.full(len(call.rows), call.position)

    def prepared(self, network: Network, call: Call) -> Network:
        # Any ending but a trained linear layer, such as a sigmoid, has its own range.
        if not (call.is_first and network.grows_last_layer):
            return network
        return replace(network, target_scaling=Scaling.of_targets(call.targets, call.weight))

    def following_targets(
        self, state: NetState, call: Call, kept: float, device: torch.device
    ) -> tuple[NetState, float]:
        if call.is_first:
            return replace(state, target_moments=TargetMoments.of(call)), 1.0
        if not state.model.grows_last_layer:
            return state, 1.0
        weight = state.moments.weight if state.moments else 0.0
        old = state.target_moments or TargetMoments.implied(state.model, weight)
        pooled = old.followed_by(call, kept)
        network, gain = in_fitting_units(state.model, old, pooled, call, device)
        return replace(state, model=network, target_moments=pooled), gain
