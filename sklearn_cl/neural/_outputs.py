"""What a net's outputs stand for: classes, independent labels, or values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.special import logit

from .._core.backend import Call
from .._core.calibration import MarginCounts, temperature_losses
from .._core.classifier import class_sums
from .._core.labels import Labels
from .._typing import Array
from ._losses import LOSSES, RowLoss
from ._network import Network
from ._settings import NetSettings
from ._state import NetState
from .training import Unseen

# Stored models hold a loss for each of these, so they are part of the format.
TEMPERATURES = 1 / np.geomspace(0.25, 16, 49)
# Rows come in random order, and this many fix one temperature well enough.
_CALIBRATION_ROWS = 2048
# Under log loss, a late label starts with a probability of 2% on every row.
_UNLIKELY_LOGIT = -4.0


@dataclass(frozen=True, eq=False)
class Outputs:
    """Codes the targets for the loss, adds outputs, and turns them into calibrated scores."""

    loss: type[RowLoss]
    by_sign: bool
    """The network's ``codes_classes_by_sign``."""
    are_classes: bool
    """False for a regressor's values."""
    are_labels: bool
    """Whether each output says on its own whether its class applies, as for a multilabel y."""
    are_solved: bool
    """Whether they are a discriminant's, which balances the classes, and is too sure of itself."""

    @classmethod
    def of(cls, settings: NetSettings, network_class: type[Network], labels: Labels | None) -> Self:
        return cls(
            LOSSES[settings.loss],
            by_sign=network_class.codes_classes_by_sign,
            are_classes=labels is not None,
            are_labels=labels is not None and labels.is_multilabel,
            are_solved=settings.solves_head,
        )

    @property
    def negative(self) -> float:
        """The target of a class that does not apply to a row. That of one which does is 1."""
        is_signed = self.by_sign or (self.are_labels and self.loss.gives_probabilities)
        return -1.0 if is_signed else self.loss.other_classes

    @property
    def threshold(self) -> float:
        """The output above which a label applies."""
        return (1 + self.negative) / 2

    @property
    def need_temperature(self) -> bool:
        return self.are_solved or (self.are_classes and not self.loss.gives_probabilities)

    def row_loss(self, network: Network) -> RowLoss:
        return self.loss(is_binary=self.are_labels or network.n_outputs == 1)

    def grow(self, network: Network, call: Call) -> Network:
        """Return the net with the outputs that the call needs. A new one says "no" to all rows."""
        n_outputs = network.count_outputs(call)
        if not network.can_have(n_outputs):
            kind, remedy = "targets", "Give it one output per target."
            if self.are_classes:
                kind = "classes"
                remedy = (
                    "End it in a Linear, with no sigmoid. Or give it one output per class, and "
                    "pass all classes to the first partial_fit."
                )
            raise ValueError(
                f"module has {network.n_outputs} outputs for {n_outputs} {kind}, and does not end "
                f"in a trained Linear layer that could be resized. {remedy}"
            )
        are_logits = self.are_labels and self.loss.gives_probabilities
        bias = _UNLIKELY_LOGIT if are_logits else self.negative
        grown = network.grown(n_outputs, bias, call.rng("outputs"))
        if self.are_labels:
            return replace(grown, offsets=np.full(n_outputs, -self.threshold))
        return replace(grown, is_binary=call.n_outputs > n_outputs)

    def code_targets(self, call: Call, network: Network, targets: Array) -> Array:
        """Turn targets, as a ``Call`` has them, into the (n, n_outputs) that the loss takes."""
        if not self.are_classes:
            return network.target_scaling.apply(targets)
        if self.are_labels:  # stored rows lack the late labels
            applies = np.pad(targets, [(0, 0), (0, call.n_outputs - targets.shape[1])])
        else:
            has_one_output = self.by_sign and call.n_outputs <= 2
            applies = targets[:, None] == ([1] if has_one_output else np.arange(call.n_outputs))
        return np.where(applies, 1.0, self.negative)

    def replay_groups(self, call: Call) -> Array:
        """Return each row's class, or else its task. Stored rows are shared evenly among those."""
        has_one_class = self.are_classes and not self.are_labels
        return call.targets if has_one_class else np.full(len(call.rows), call.position)

    def offsets(self, state: NetState, *, is_balanced: bool) -> Array | None:
        """Return what is added to the outputs to make them a classifier's scores, if anything.

        To balance the classes, old rows cannot be weighed anew. So the probabilities are divided by
        the shares that are still uneven.
        """
        if state.labels is None or state.class_totals is None:
            return None
        temperature = state.model.temperature
        if not self.are_labels:
            if self.are_solved or not is_balanced:
                return None
            totals = state.labels.pooled(state.class_totals)
            return -temperature * np.log(np.where(totals > 0, totals / (totals.max() or 1), 1))
        offsets = np.full(len(state.class_totals), -self.threshold)
        if not is_balanced:
            return offsets
        shares = state.class_totals / state.total_weight
        is_mixed = (shares > 0) & (shares < 1)
        if self.negative == 0:  # the outputs estimate the probabilities themselves
            return np.where(is_mixed, -shares, offsets)
        return offsets - temperature * logit(np.where(is_mixed, shares, 0.5))

    def calibrate(
        self, state: NetState, call: Call, unseen: Unseen | None, device: torch.device
    ) -> NetState:
        """Choose the temperature of softmax(outputs / temperature) for the whole stream.

        Rows that the net had not been fitted to also join the margins, which give each class an
        offset. Without any, the temperature rests on the rows that have just been learned.
        """
        if not self.need_temperature or (call.n_outputs == 1 and not self.are_labels):
            return state
        if unseen is None:
            sample = np.arange(min(len(call.rows), _CALIBRATION_ROWS))
            scores = state.model.outputs(call.X, call.rows[sample], device)
        else:
            sample, scores = unseen.positions, state.model.by_class(unseen.outputs)
        targets, weight = call.targets[sample], call.weight[sample]

        if self.are_labels:  # each label of each row is a choice between two classes
            scores, is_own = scores - self.threshold, targets
            is_chosen = np.c_[~targets.ravel(), targets.ravel()]
            choices = np.outer(scores, [0, 1]), is_chosen, weight.repeat(call.n_outputs)
        else:
            is_own = targets[:, None] == np.arange(call.n_outputs)
            choices = scores, is_own, weight
        # Labels are smoothed as in Platt scaling, so that a few rows cannot argue for certainty.
        losses = temperature_losses(*choices, TEMPERATURES, smoothing=2 / (len(choices[0]) + 2))
        losses *= call.weight.sum() / choices[2].sum()
        if state.calibration_losses is not None:
            losses += call.decay * state.calibration_losses
        temperature = float(TEMPERATURES[losses.argmin()])

        margins = state.margins and state.margins.scaled(call.decay)
        if unseen is not None:
            new = MarginCounts.of(
                scores,
                is_own,
                weight * (call.weight.sum() / weight.sum()),
                class_sums(call.targets, call.weight, call.n_outputs),
                float(np.maximum(weight, 1).sum()),
                None if self.are_labels else temperature,
            )
            margins = margins + new if margins else new
        model = replace(state.model, temperature=temperature)
        return replace(state, model=model, calibration_losses=losses, margins=margins)
