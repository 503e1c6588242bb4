"""From X as the user gave it to the numbers that a perceptron's first layer takes.

Plain numbers in one unit, such as pixels, go to the net as they are. Any other table goes through a
``NetInputs`` encoder. A net that has had plain numbers alone gets one when it first needs one.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._core.backend import Call
from .._core.items import ItemRows
from .._core.rows import take_rows
from .._typing import Array, Table
from ..features import NetInputs, has_one_unit, has_wild_values, is_complete, plain_numbers
from ._network import Network
from ._state import NetState

# A small call whose values all lie within so many units needs no closer look.
_FEW_ROWS = 1024
_TAME = 10.0


def encode_table(state: NetState, call: Call) -> tuple[Call, NetInputs | None]:
    """Return the call with X as numbers, and the encoder that has learned its rows, if any has."""
    network: Network | None = state.model
    if not (network and network.net_inputs):
        if isinstance(call.X, ItemRows):
            return call, None
        plain = _as_plain_numbers(state, network, call.X, call.rows)
        if plain and not _need_encoder(network, *plain, call.weight):
            return replace(call, X=plain[0], rows=plain[1]), None
    X = call.X if len(call.rows) == call.X.shape[0] else take_rows(call.X, call.rows)
    encoder = encoder_of(state, network) if network else NetInputs()
    encoder = encoder.learn(X, call.weight, call.mix)
    return replace(call, X=encoder.encode(X), rows=np.arange(len(call.rows))), encoder


def encode_query(state: NetState, network: Network, X: Table) -> Table:
    """Return rows that are not being learned as the numbers that ``network`` takes."""
    if network.net_inputs is not None:
        return network.net_inputs.encode(X)
    if not network.reads_raw_tables or isinstance(X, ItemRows):
        return X
    if plain := _as_plain_numbers(state, network, X, np.arange(X.shape[0])):
        return plain[0]
    return network.input_scaling.invert(encoder_of(state, network).encode(X))


def encoder_of(state: NetState, network: Network) -> NetInputs:
    """Return the net's encoder, or one that gives plain numbers the units that they have had."""
    if network.net_inputs is not None:
        return network.net_inputs
    units = network.input_scaling
    centres = np.zeros(network.layers[0].n_inputs) + units.shift
    unit = None if units.is_provisional else float(units.unit)
    return NetInputs.of_one_unit(_input_names(state, network), centres, unit)


def _as_plain_numbers(
    state: NetState, network: Network | None, X: Table, rows: Array
) -> tuple[Table, Array] | None:
    """Return a matrix and the rows' places in it, or None unless they hold numbers without gaps."""
    if is_complete(X, rows):
        return X, rows
    part = X if len(rows) == X.shape[0] else take_rows(X, rows)
    values = plain_numbers(part, _input_names(state, network) if network else None)
    return None if values is None else (values, np.arange(len(rows)))


def _need_encoder(network: Network | None, X: Table, rows: Array, weight: Array) -> bool:
    """Only an encoder can give each column its own unit, or set wild values aside."""
    if network is None:
        return not has_one_unit(X, rows, weight) or has_wild_values(X, rows)
    is_few = len(rows) < _FEW_ROWS and not sparse.issparse(X)
    if is_few and np.abs(network.input_scaling.apply(X[rows])).max() < _TAME:
        return False
    return has_wild_values(X, rows)


def _input_names(state: NetState, network: Network) -> tuple[str, ...] | None:
    """Return the names of the columns that a net on plain numbers takes, if they have names."""
    columns = state.columns
    if columns is None or not (columns.is_frame and columns.labels):
        return None
    return columns.labels[: network.layers[0].n_inputs]
