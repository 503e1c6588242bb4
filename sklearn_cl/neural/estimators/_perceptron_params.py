"""The parameters that give a perceptron its shape."""

from numbers import Integral
from typing import Any

from ..._utils.sklearn_compat import Interval, StrOptions
from ..networks import ACTIVATIONS, PARAMETRIZATIONS, PerceptronArchitecture

SHAPE_CONSTRAINTS = {
    "hidden_layer_sizes": [
        "array-like",
        Interval(Integral, 1, None, closed="left"),
        StrOptions({"auto"}),
    ],
    "activation": [StrOptions(set(ACTIVATIONS))],
    "parametrization": [StrOptions(set(PARAMETRIZATIONS))],
}


def perceptron_of(estimator: Any) -> PerceptronArchitecture:
    return PerceptronArchitecture(
        estimator.hidden_layer_sizes, estimator.activation, estimator.parametrization
    )
