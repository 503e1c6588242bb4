"""Reproduce Heckel's "Provable Continual Learning via Sketched Jacobian Approximations".

Writes figures and claims.md. Run it again to resume; delete the output folder to start anew.
"""

from . import sketch_mnist, sketch_published, sketch_theorems, study

PARTS = [
    sketch_theorems.linear_models,
    sketch_theorems.wide_nets,
    sketch_theorems.mixtures,
    sketch_mnist.split_features,
    sketch_published.split_as_published,
    sketch_mnist.permuted_features,
    sketch_mnist.permuted_mlp,
    sketch_published.permuted_as_published,
]


def main(argv=None):
    study.main(__doc__, "sketched_jacobians", PARTS, argv)


if __name__ == "__main__":
    main()
