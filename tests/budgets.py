"""Shorter training, for tests of what holds however well a model learns.

Only numbers of steps and rounds change. No parameter does, so the same code runs as by default.
"""

from unittest.mock import patch

from sklearn_cl.stand_ins import _tuned


def brief_stand_ins():
    """Return a context in which teachers and the default learner stop early."""
    budgets = {"LEAST_STEPS": 10, "MOST_ROUNDS": 12, "LEAST_ROUNDS": 12, "LINEAR_STEPS": 10}
    for name, plan in vars(_tuned).items():
        if isinstance(plan, _tuned.NetPlan):
            budgets[name] = plan._replace(most_steps=20)
    budgets |= {"TEACHER_ROUNDS": 15, "TEACHER_ROUNDS_OF_CLASSES": 10, "TASK_NOISE_ROUNDS": 5}
    return patch.multiple(_tuned, ALPHAS=(100.0, 1.0), **budgets)


def brief_nets(n_epochs):
    """Return a context in which ``max_epochs="auto"`` comes to at most so many epochs."""
    # On the class, the number hides the field of both the classifiers' and the regressors' tuple.
    return patch("sklearn_cl.neural._tuned.TrainingDefaults.max_epochs", n_epochs)
