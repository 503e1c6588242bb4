"""What a net's outputs stand for: classes, independent labels, or values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from scipy.special import logit

from .._core.backend import Call
from .._core.calibration import MarginCounts
from .._core.classifier import class_sums
from .._typing import Array
from ._losses import RowLoss
from ._network import Network
from ._rows import Scaling
from ._state import NetState, TargetMoments, in_fitting_units
from ._tuned import CLASSIFIER_TRAINING, REGRESSOR_TRAINING, TrainingDefaults
from .training import Unseen

# Rows come in random order, and this many fix one temperature well enough.
_CALIBRATION_ROWS = 2048
# Under log loss, a late label starts with a probability of 2% on every row.
_UNLIKELY_LOGIT = -4.0


@dataclass(frozen=True, eq=False)
class Outputs(ABC):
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

    def calibrated(
        self, state: NetState, call: Call, unseen: Unseen | None, device: torch.device
    ) -> NetState:
        """Keep whatever else is needed of the call's rows, once they have been learned."""
        return state

    @property
    def is_calibrated(self) -> bool:
        return False

    def offsets(self, state: NetState, *, is_balanced: bool) -> Array | None:
        return None

    def row_loss(self, network: Network) -> RowLoss:
        return self.loss(is_binary=network.n_outputs == 1)

    def n_outputs(self, call: Call) -> int:
        return call.n_outputs

    @property
    def new_output_bias(self) -> float:
        return 0.0

    @property
    def margin_scale(self) -> float:
        return 1.0


class ClassOutputs(Outputs):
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

    @property
    def is_calibrated(self) -> bool:
        return not self.loss.gives_probabilities

    def offsets(self, state: NetState, *, is_balanced: bool) -> Array | None:
        """Old rows cannot be weighed anew, so divide by the shares that are still uneven."""
        if not is_balanced or state.labels is None or state.class_totals is None:
            return None
        totals = state.labels.pooled(state.class_totals)
        shares = np.where(totals > 0, totals / (totals.max() or 1), 1)
        return -state.model.temperature * np.log(shares)

    def calibrated(
        self, state: NetState, call: Call, unseen: Unseen | None, device: torch.device
    ) -> NetState:
        if not self.is_calibrated or (call.n_outputs == 1 and not call.is_multilabel):
            return state
        if unseen is None:
            sample = np.arange(min(len(call.rows), _CALIBRATION_ROWS))
            outputs = state.model.outputs(call.X, call.rows[sample], device)
        else:
            sample, outputs = unseen.positions, state.model.by_class(unseen.outputs)
        losses = call.weight.sum() * self._log_losses(
            outputs, call.targets[sample], call.weight[sample]
        )
        if state.calibration_losses is not None:
            losses = call.decay * state.calibration_losses + losses
        model = replace(state.model, temperature=float(TEMPERATURES[losses.argmin()]))
        margins = state.margins and state.margins.scaled(call.decay)
        if unseen is not None:
            targets, totals = (
                call.targets[sample],
                class_sums(call.targets, call.weight, call.n_outputs),
            )
            is_own = targets if call.is_multilabel else targets[:, None] == np.arange(len(totals))
            scores = (
                outputs + self.offsets(state, is_balanced=False) if call.is_multilabel else outputs
            )
            weight = call.weight[sample] * (call.weight.sum() / call.weight[sample].sum())
            n_rows = float(np.maximum(call.weight[sample], 1).sum())
            temperature = None if call.is_multilabel else model.temperature
            new = MarginCounts.of(scores, is_own, weight, totals, n_rows, temperature)
            margins = margins + new if margins else new
        return replace(state, model=model, calibration_losses=losses, margins=margins)

    def _log_losses(self, outputs: Array, targets: Array, weight: Array) -> Array:
        return log_losses(outputs, targets, weight)


class SolvedOutputs(ClassOutputs):
    """Those of a discriminant, which balances the classes itself, and is too sure of itself."""

    @property
    def is_calibrated(self) -> bool:
        return True

    def offsets(self, state: NetState, *, is_balanced: bool) -> None:
        return None


class LabelOutputs(ClassOutputs):
    """Each output says on its own whether its label applies."""

    def n_outputs(self, call: Call) -> int:
        return call.n_outputs

    @property
    def new_output_bias(self) -> float:
        return _UNLIKELY_LOGIT if self.loss.gives_probabilities else self._no

    def row_loss(self, network: Network) -> RowLoss:
        return self.loss(is_binary=True)

    def coded(self, call: Call, network: Network, targets: Array) -> Array:
        missing = call.n_outputs - targets.shape[1]  # stored rows lack the late labels
        return np.where(np.pad(targets, [(0, 0), (0, missing)]), 1.0, self._no)

    def groups(self, call: Call) -> Array:
        return np.full(len(call.rows), call.position)

    def prepared(self, network: Network, call: Call) -> Network:
        return replace(network, offsets=np.full(call.n_outputs, -self._threshold))

    def offsets(self, state: NetState, *, is_balanced: bool) -> Array:
        assert state.class_totals is not None
        offsets = np.full(len(state.class_totals), -self._threshold)
        if not is_balanced:
            return offsets
        shares = state.class_totals / state.total_weight
        is_mixed = (shares > 0) & (shares < 1)
        if not self._no:  # the outputs estimate the probabilities themselves
            return np.where(is_mixed, -shares, offsets)
        return offsets - state.model.temperature * logit(np.where(is_mixed, shares, 0.5))

    @property
    def _no(self) -> float:
        """The target of a label that does not apply."""
        return -1.0 if self.by_sign or self.loss.gives_probabilities else self.loss.other_classes

    @property
    def _threshold(self) -> float:
        return (1 + self._no) / 2

    def _log_losses(self, outputs: Array, targets: Array, weight: Array) -> Array:
        pairs = np.outer(outputs - self._threshold, [0, 1])
        return log_losses(pairs, targets.ravel().astype(int), weight.repeat(targets.shape[1]))


class ValueOutputs(Outputs):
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


# Probabilities for losses that give none: softmax(outputs / temperature), fitted on the stream.

# Stored models hold a loss for each of these, so they are part of the format.
TEMPERATURES = 1 / np.geomspace(0.25, 16, 49)


def log_losses(outputs: Array, targets: Array, weight: Array) -> Array:
    """Return the rows' mean log loss at each of the temperatures. Sums of these need no rows.

    Labels are smoothed as in Platt scaling, so that a few rows cannot argue for certainty.
    """
    n_rows = len(outputs)
    doubt = 2 / (n_rows + 2)
    below_top = np.ascontiguousarray((outputs - outputs.max(axis=1, keepdims=True)).T)
    wanted = (1 - doubt) * below_top[targets, np.arange(n_rows)] + doubt * below_top.mean(axis=0)
    by_row = [np.log(np.exp(s * below_top).sum(axis=0)) - s * wanted for s in 1 / TEMPERATURES]
    return np.average(by_row, axis=1, weights=weight)
