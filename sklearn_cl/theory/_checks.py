"""The check that all formulas make of their arguments."""

from numbers import Real


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not float(value) > 0:
            raise ValueError(f"{name} must be a positive number. Got {value!r}.")
