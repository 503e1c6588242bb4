"""``damping``."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._storage import record
from ..._utils.typing import Array
from ...curvature import Curvature, Diagonal, Kronecker
from .. import _tuned
from .._settings import NetSettings
from ._input_moments import Extent
from ._interface import Context, NetMemory, Term


@record("net.damping")
@dataclass(frozen=True, eq=False)
class Damping(NetMemory):
    """Charges ν for each squared unit by which a layer's pre-activations move on the old rows.

    H describes the net only near the old weights, and this keeps it near them.
    """

    needs_moments = Extent.ALL

    @classmethod
    def is_wanted(cls, settings: NetSettings, penalty: Any) -> bool:
        is_on = penalty.is_damped_by_default if settings.damping == "auto" else settings.damping
        return bool(is_on) and penalty.protects

    def terms(self, context: Context) -> list[Term]:
        is_counted = context.with_margins or context.penalty.misses_directions
        if not (context.moments.weight and is_counted):
            return []
        network, setting = context.network, context.settings.damping
        nus = _automatic(context) if setting == "auto" else float(setting) * network.is_hidden
        terms, starts = [], context.starts
        for depth in np.flatnonzero(nus):
            layer, inputs, nu = (
                network.layers[depth],
                context.moments.inputs[depth],
                float(nus[depth]),
            )
            assert inputs is not None
            block: Curvature = Kronecker(layer.shape, None, inputs, nu)
            if not layer.is_factored:
                block = Diagonal(np.repeat(nu * inputs.diagonal(), layer.n_inputs))
            terms.append(Term(starts[depth], starts[depth + 1], block))
        return terms


def _automatic(context: Context) -> Array:
    """Return each layer's ν, given how far the mix of classes has moved.

    Rows of the old classes hold the hidden layers in place by themselves. Without them,
    nothing else stops new outputs from reshaping units that the old outputs ignored. The
    shift is squared, so that the sampling noise of a small call counts for little.
    """
    network, moments, penalty = context.network, context.moments, context.penalty
    is_relaxed = context.has_extra_rows and penalty.relaxes_beside_extra_rows
    covered = context.covered_share if is_relaxed else 0.0
    shift = (context.call.label_shift * (1 - covered)) ** 2
    has_stored_rows = is_relaxed and not covered
    added = _tuned.DAMPING_BESIDE_EXTRA_ROWS if has_stored_rows else _tuned.DAMPING_FOR_NEW_CLASSES
    usual = _tuned.DAMPING + covered * (_tuned.DAMPING_BESIDE_DRAWN_ROWS - _tuned.DAMPING)
    squared_length = moments.activity / moments.weight
    widths = [layer.n_outputs for layer in network.layers]
    hidden = (usual + added * shift) / np.where(squared_length > 0, squared_length, widths)
    # Training finds the directions that a sketch misses, in the output layer too.
    output = _tuned.OUTPUT_DAMPING_OF_SKETCH if penalty.misses_directions else 0.0
    output = max(output, _tuned.OUTPUT_DAMPING_FOR_NEW_CLASSES * shift)
    return np.where(network.is_hidden, hidden, output)
