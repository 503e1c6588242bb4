"""Fixed maps from rows to features. Import them from ``sklearn_cl``."""

from ._random_relu import RandomReLUFeatures

__all__ = ["RandomReLUFeatures"]
