"""From X as the user gave it to the rows that a perceptron's first layer takes."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._core.backend import Call
from .._core.items import ItemRows
from .._core.rows import take_rows
from .._core.tables import column_names
from .._typing import Array, Table
from ..features import NetInputs, has_one_unit, has_wild_values, is_complete, plain_numbers
from ._network import Network
from ._state import NetState
from .memory import Memories

# A small call whose values all lie within so many units needs no closer look.
_FEW_ROWS = 1024
_TAME = 10.0


def read_call(state: NetState, call: Call) -> tuple[NetInputs | None, Call]:
    """Return the call with its rows as numbers, and the encoder that it took, if it took one."""
    network: Network | None = state.model
    inputs = network.net_inputs if network else None
    if isinstance(call.X, ItemRows) and not inputs:
        return None, call
    plain = None if inputs else _plain(state, network, call.X, call.rows)
    if plain and (network or has_one_unit(*plain, call.weight)) and not _is_wild(network, *plain):
        return None, replace(call, X=plain[0], rows=plain[1])
    X = call.X if len(call.rows) == call.X.shape[0] else take_rows(call.X, call.rows)
    inputs = (_inputs_of(state, network) if network else NetInputs()).following(
        X, call.weight, call.mix
    )
    return inputs, replace(call, X=inputs.encoded(X), rows=np.arange(len(call.rows)))


def read_query(state: NetState, network: Network, X: Table) -> Table:
    """Return rows that are not being learned as the numbers that ``network`` takes."""
    if not network.reads_raw_tables or (isinstance(X, ItemRows) and not network.net_inputs):
        return X
    if network.net_inputs is not None:
        return network.net_inputs.encoded(X)
    if plain := _plain(state, network, X, np.arange(X.shape[0])):
        return plain[0]
    return network.input_scaling.invert(_inputs_of(state, network).encoded(X))


def with_inputs(state: NetState, inputs: NetInputs) -> NetState:
    """Make room for the entries that are new, in the net and in its memories."""
    after = state.model.reading(inputs)
    memories = Memories.of(state.memories, state.moments, state.model).widened(state.model, after)
    return replace(state, model=after, memories=memories.members, moments=memories.moments)


def column_kinds(state: NetState) -> dict[str | int, str]:
    return {column.name: column.kind for column in _inputs_of(state, state.model).encoder.columns}


def warn_of_unknown_columns(state: NetState, X: Table) -> None:
    """A snapshot is expected to meet columns that came after it, and has no memories."""
    names = column_names(X)
    if not (names and state.memories and state.columns and state.columns.is_frame):
        return
    if state.model.net_inputs or len(names) > state.model.layers[0].n_inputs:
        _inputs_of(state, state.model).encoder.warn_of_unknown(names, ())


def _is_wild(network: Network | None, X: Table, rows: Array) -> bool:
    """Only a table's encoder can set wild values aside."""
    is_few = network is not None and len(rows) < _FEW_ROWS and not sparse.issparse(X)
    if is_few and np.abs(network.input_scaling.apply(X[rows])).max() < _TAME:  # type: ignore[union-attr]
        return False
    return has_wild_values(X, rows)


def _plain(
    state: NetState, network: Network | None, X: Table, rows: Array
) -> tuple[Table, Array] | None:
    if is_complete(X, rows):
        return X, rows
    part = X if len(rows) == X.shape[0] else take_rows(X, rows)
    values = plain_numbers(part, _names(state, network) if network else None)
    return None if values is None else (values, np.arange(len(rows)))


def _inputs_of(state: NetState, network: Network) -> NetInputs:
    """A net that has had plain numbers alone gets its encoder when it first needs one."""
    if network.net_inputs is not None:
        return network.net_inputs
    units = network.input_scaling
    centres = np.zeros(network.layers[0].n_inputs) + units.shift
    unit = None if units.is_provisional else float(units.unit)
    return NetInputs.of_one_unit(_names(state, network), centres, unit)


def _names(state: NetState, network: Network) -> tuple[str, ...] | None:
    columns = state.columns
    if columns is None or not (columns.is_frame and columns.labels):
        return None
    return columns.labels[: network.layers[0].n_inputs]
