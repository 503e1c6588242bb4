"""The formulas of the two papers, and tools that apply them to a fitted model.

The papers are Heckel, "Provable Continual Learning via Sketched Jacobian Approximations",
and "On the Theory of Continual Learning with Gradient Descent for Neural Networks". In the
bounds, hidden constants and logarithmic factors are taken as 1, so compare how a bound
changes with its arguments, and not its value, with what you measure.
"""

from ._descent import (
    effective_step_size,
    generalization_gap_bound,
    self_bounded_gap_bound,
    simulate_quadratic_net,
    train_forgetting_bound,
    xor_requirements,
)
from ._sketching import (
    effective_rank,
    kernel_complexity,
    mixture_risk,
    mixture_solution,
    regression_error_bound,
    relu_tangent_kernel,
    sketch_error,
    sketched_descent_bound,
    suggest_sketch_size,
    wide_net_risk_bound,
    wide_net_steps,
)

__all__ = [
    "effective_rank",
    "effective_step_size",
    "generalization_gap_bound",
    "kernel_complexity",
    "mixture_risk",
    "mixture_solution",
    "regression_error_bound",
    "relu_tangent_kernel",
    "self_bounded_gap_bound",
    "simulate_quadratic_net",
    "sketch_error",
    "sketched_descent_bound",
    "suggest_sketch_size",
    "train_forgetting_bound",
    "wide_net_risk_bound",
    "wide_net_steps",
    "xor_requirements",
]
