"""Per-row losses, one class each, and the table in which ``loss`` is looked up."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional


class RowLoss(nn.Module):
    """``forward(outputs, targets)`` gives the loss of each row, summed over its outputs."""

    is_for_values: ClassVar[bool] = False
    """Whether regressors may use it. Classifiers may use any."""
    other_classes: ClassVar[float] = -1.0
    """The target of every output but that of a row's own class, whose target is 1."""
    gives_probabilities: ClassVar[bool] = False
    """Whether the softmax of the outputs needs no temperature."""

    def __init__(self, *, is_binary: bool = False) -> None:
        super().__init__()
        # A lone output is set against a logit of zero, which is where a late class starts.
        self.is_binary = is_binary

    def with_slopes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the losses, and their derivatives by the outputs."""
        outputs = outputs.detach().requires_grad_()
        losses = self(outputs, targets)
        return losses.detach(), torch.autograd.grad(losses.sum(), outputs)[0]

    def implied_targets(self, outputs: Tensor) -> Tensor | None:
        """Return the targets that these outputs fit best, if the loss takes soft ones."""
        return None

    def root_curvature(self, outputs: Tensor, probes: Tensor) -> Tensor:
        """Return L·probe for each row, where L·Lᵀ = Λ is the loss's second derivative.

        Probes have shape (..., n, n_outputs). A loss that has no curvature borrows that of the
        squared error.
        """
        return probes


class SquaredError(RowLoss):
    is_for_values = True
    other_classes = 0.0

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return ((outputs - targets).square() / 2).sum(dim=1)

    def with_slopes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        errors = outputs - targets  # the default is worth sparing autograd's overhead
        return torch.linalg.vecdot(errors, errors) / 2, errors

    def implied_targets(self, outputs: Tensor) -> Tensor:
        return outputs


class LogLoss(RowLoss):
    other_classes = 0.0
    gives_probabilities = True

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.is_binary:
            yes = (1 + targets) / 2
            each = functional.binary_cross_entropy_with_logits(outputs, yes, reduction="none")
            return each.sum(dim=1)
        return torch.where(targets > 0, -targets * outputs.log_softmax(dim=1), 0).sum(dim=1)

    def implied_targets(self, outputs: Tensor) -> Tensor:
        return (outputs / 2).tanh() if self.is_binary else outputs.softmax(dim=1)

    def root_curvature(self, outputs: Tensor, probes: Tensor) -> Tensor:
        if self.is_binary:
            return probes * (outputs.sigmoid() * (-outputs).sigmoid()).sqrt()
        p = outputs.softmax(dim=1)
        scaled = probes * p.sqrt()
        return scaled - p * scaled.sum(dim=-1, keepdim=True)


class Hinge(RowLoss):
    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (1 - targets * outputs).relu().sum(dim=1)


class LinearLoss(RowLoss):
    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (1 - targets * outputs).sum(dim=1)


LOSSES: dict[str, type[RowLoss]] = {
    "squared_error": SquaredError,
    "log_loss": LogLoss,
    "hinge": Hinge,
    "linear": LinearLoss,
}
