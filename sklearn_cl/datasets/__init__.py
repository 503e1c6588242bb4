"""Task streams, their makers, and loaders for the usual benchmarks."""

from ._cut import make_column_tasks, make_permuted_tasks, make_rotated_tasks, make_split_tasks
from ._mnist import load_fashion_mnist, load_mnist
from ._stream import TaskStream
from ._synthetic import make_gaussian_mixture_tasks, make_regression_tasks, make_xor_tasks

__all__ = [
    "TaskStream",
    "load_fashion_mnist",
    "load_mnist",
    "make_column_tasks",
    "make_gaussian_mixture_tasks",
    "make_permuted_tasks",
    "make_regression_tasks",
    "make_rotated_tasks",
    "make_split_tasks",
    "make_xor_tasks",
]
