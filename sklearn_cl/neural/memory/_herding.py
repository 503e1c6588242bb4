"""Choosing rows to replay that cover their group better than a random sample does."""

import numpy as np
import torch
from torch import Tensor

from ..._utils.typing import Array
from .._tuned import HERDING_CANDIDATES_PER_PLACE
from ..tensors import DeviceRows, to_numpy

# Herding forms a square matrix of the candidates.
_MAX_CANDIDATES = 2048
_MAX_CANDIDATE_VALUES = 2**25


def herd_keys(
    inputs: DeviceRows, weight: Array, keys: Array, groups: Array, places: Array
) -> Array:
    """Deal each group's smallest keys out again, in the order of kernel herding.

    A group keeps the same keys, and so the same share against its rows from other calls. Any
    number of its first rows covers it well, so the buffer can shrink later.
    """
    keys, order = keys.copy(), np.lexsort((keys, groups))
    starts = np.searchsorted(groups[order], np.arange(len(places) + 1))
    most = min(_MAX_CANDIDATES, max(_MAX_CANDIDATE_VALUES // inputs.width, 1))
    for group in np.flatnonzero(places):
        members = order[starts[group] : starts[group + 1]]
        candidates = members[: min(HERDING_CANDIDATES_PER_PLACE * places[group], most)]
        mass = weight[candidates]
        if len(candidates) < len(members):  # undo the favour that heavy rows had in the draw
            mass = mass / -np.expm1(-np.exp(np.log(mass) + keys[members[len(candidates)]]))
        herded = herding_order(_similarities(inputs.take(candidates)), mass, places[group])
        keys[candidates[herded]] = keys[candidates]
    return keys


def herding_order(kernel: Array, mass: Array, count: int) -> Array:
    """Order the rows so that each of the first ``count`` brings their mean nearest that of all.

    The means are in the kernel's feature space, where every row has length 1.
    """
    attraction, crowding = kernel @ (mass / mass.sum()), np.zeros(len(mass))
    ranks = np.full(len(mass), count)
    for rank in range(min(count, len(mass))):
        row = np.argmax(attraction - crowding / (rank + 1))
        ranks[row], attraction[row] = rank, -np.inf
        crowding += kernel[row]
    return np.argsort(ranks, kind="stable")


def _similarities(rows: Tensor) -> Array:
    """Return a Gaussian kernel whose width is the rows' own spread."""
    tiny = torch.finfo(rows.dtype).tiny
    centred = (rows - rows.mean(dim=0)).flatten(1)
    centred = centred / centred.abs().max().clamp(min=tiny)  # so that the squares stay in range
    products = centred @ centred.T
    squares = products.diagonal()
    distances = squares[:, None] + squares - 2 * products
    return to_numpy((distances / -squares.mean().clamp(min=tiny)).exp())
