"""Per-row losses, and the square root of their second derivative Λ."""

import torch
from torch import Tensor, nn
from torch.nn import functional

LOSSES = ("squared_error", "log_loss", "hinge", "linear")


class RowLoss(nn.Module):
    """The loss of each row, summed over its outputs.

    Targets are values for the squared error, and ±1 per output for the other losses.
    """

    def __init__(self, name: str, *, is_binary: bool = False) -> None:
        super().__init__()
        self.name = name
        # A lone output is set against a logit of zero, which is where a late class starts.
        self.is_binary = is_binary

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        match self.name:
            case "squared_error":
                terms = (outputs - targets).square() / 2
            case "hinge":
                terms = (1 - targets * outputs).relu()
            case "linear":
                terms = 1 - targets * outputs
            case _ if self.is_binary:
                terms = -functional.logsigmoid(targets * outputs)
            case _:
                terms = torch.where(targets > 0, -outputs.log_softmax(dim=1), 0)
        return terms.sum(dim=1)

    def with_slopes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the losses, and their derivatives by the outputs."""
        if self.name == "squared_error":  # the default is worth sparing autograd's overhead
            errors = outputs - targets
            return torch.linalg.vecdot(errors, errors) / 2, errors
        outputs = outputs.detach().requires_grad_()
        losses = self(outputs, targets)
        return losses.detach(), torch.autograd.grad(losses.sum(), outputs)[0]

    def root_curvature(self, outputs: Tensor, probes: Tensor) -> Tensor:
        """Return L·probe for each row, where L·Lᵀ = Λ. Probes have shape (..., n, n_outputs).

        Hinge and linear loss have no curvature, and borrow that of the squared error.
        """
        if self.name != "log_loss":
            return probes
        if self.is_binary:
            return probes * (outputs.sigmoid() * (-outputs).sigmoid()).sqrt()
        p = outputs.softmax(dim=1)
        scaled = probes * p.sqrt()
        return scaled - p * scaled.sum(dim=-1, keepdim=True)
