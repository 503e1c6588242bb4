"""Reproduce "On the Theory of Continual Learning with Gradient Descent for Neural Networks".

Writes figures and claims.md. Run it again to resume; delete the output folder to start anew.
"""

from . import descent_figures, descent_theorems, descent_transformer, study

PARTS = [
    descent_theorems.forgetting_rates,
    descent_theorems.train_error,
    descent_theorems.generalization_gap,
    descent_theorems.l2_as_a_smaller_step,
    descent_figures.sample_size,
    descent_figures.later_sample_size,
    descent_figures.steps_and_tasks,
    descent_figures.width,
    descent_figures.image_pairs,
    descent_transformer.transformer,
]


def main(argv=None):
    study.main(__doc__, "gradient_descent", PARTS, argv)


if __name__ == "__main__":
    main()
