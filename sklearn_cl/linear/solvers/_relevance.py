"""Learning from the sums which features matter, as a ridge weight for each.

1/α is the variance that a feature's weight is expected to have, in units of the noise. MacKay's
update raises the evidence: it multiplies that variance by the ratio of the squared weights that
were found to those that it predicts. Here the ratio is pooled over each family of features, and
over the features of each input, as a ratio for each feature alone would fit the noise.
"""

import numpy as np

from ..._utils.typing import Array
from ...features import FeatureGroups
from .. import _tuned
from ._equations import NormalEquations

_LEAST_VARIANCE = 1e-6


def relevance_alphas(equations: NormalEquations, groups: FeatureGroups, n_outputs: float) -> Array:
    """``n_outputs`` is the number of targets that vary independently."""
    families, dependence = groups
    variance = equations.diagonal / equations.weight
    # A column that has outgrown its first units must not drown the others' linear features.
    prior = 1 / np.maximum(variance, 1)
    signal = np.maximum(np.bincount(families, prior * variance), _LEAST_VARIANCE)
    start = _tuned.FIRST_SIGNAL_TO_NOISE / len(signal) * equations.freedom / equations.weight
    prior *= start / signal[families]
    # A family's share of the targets' variance is measured per row, whatever a row's weight.
    most = _tuned.MAX_SIGNAL_TO_NOISE * equations.freedom / equations.weight
    for _ in range(_tuned.RELEVANCE_ROUNDS if equations.squares > 0 else 0):
        inverse = equations.inverse(1 / prior, is_needed_again=True)
        coef, settled = inverse.times(equations.cross), inverse.settled_shares()
        del inverse  # before the next is made
        residual = equations.at_least_rounding(equations.squares - np.sum(coef * equations.cross))
        found = n_outputs * np.sum(coef**2, axis=0) / prior / (residual / equations.freedom)
        due = n_outputs * settled
        pooled = [np.bincount(families, each) + _tuned.FAMILY_PRIOR for each in (found, due)]
        ratio = (pooled[0] / pooled[1])[families]
        found, due = found @ dependence, (due * ratio) @ dependence
        # An input must earn more than it would by chance, or it is pruned.
        due += _tuned.INPUT_TOLL * due / (n_outputs + due)
        by_input = np.log((found + _tuned.INPUT_PRIOR) / (due + _tuned.INPUT_PRIOR))
        prior *= (ratio * np.exp(dependence @ by_input)) ** _tuned.RELEVANCE_STRIDE
        prior /= np.maximum(np.bincount(families, prior * variance) / most, 1)[families]
    return 1 / prior
