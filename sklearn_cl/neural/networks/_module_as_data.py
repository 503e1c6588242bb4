"""A user's module as data, so that a file can hold it without its code.

Throughout, ``net`` is a ``UserNet``.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._utils.typing import Array
from ..tensors import CPU, RandomStream, as_stored, from_stored, full_precision
from ._user_module import module_options, private_module


def describe_module(net: Any) -> dict[str, Any]:
    """Return the values that the net holds only in its skeleton."""
    parameters = net.skeleton.named_parameters()
    attributes = {name: value for name, _, value in _plain_attributes(net.skeleton)}
    return {
        "frozen": {
            name: as_stored(values) for name, values in parameters if not values.requires_grad
        },
        "attributes": {
            k: as_stored(v) if isinstance(v, Tensor) else v for k, v in attributes.items()
        },
    }


def fingerprint(net: Any) -> list[tuple[Array, Array]]:
    """Return made-up rows and their outputs, by which another module is told from this one."""
    width = int(np.prod(net.row_shape))
    ramp = (np.arange(1, 2 * width + 1).reshape(2, width) * 0.618) % 1
    tables = [part for part in net.skeleton.modules() if isinstance(part, nn.Embedding)]
    n_tokens = min((table.num_embeddings for table in tables), default=3)
    tokens = 1 + np.floor(ramp * (n_tokens - 1))
    pairs = []
    for rows in [tokens, np.ones_like(ramp)] + ([] if net.takes_tokens else [ramp, 100 * ramp]):
        with suppress(Exception):  # a module may refuse made-up rows, in any way it likes
            pairs.append((rows, _outputs(net, rows)))
    return pairs


def check_fingerprint(net: Any, pairs: list[tuple[Array, Array]]) -> None:
    for rows, expected in pairs:
        found = _outputs(net, rows)
        tolerance = 1e-3 * np.abs(np.nan_to_num(expected)).max() + 1e-6
        if found.shape != expected.shape or not np.allclose(found, expected, 0, tolerance, True):
            raise ValueError("with the stored weights, it gives other outputs.")


def rebuild_module(
    net: Any, params: Mapping[str, Any], pairs: list[tuple[Array, Array]]
) -> nn.Module:
    """Return the skeleton for a net that has the result of ``describe_module`` in its place."""
    stored: Any = net.skeleton
    options = module_options(params)
    with _same_draws(), torch.inference_mode(False), torch.no_grad():
        module = private_module(params["module"], options)
        module = module.double() if net.theta.dtype == np.float64 else module.float()
        for rows, _ in pairs[:1]:  # this starts lazy layers
            module(net.read(rows, np.arange(2), CPU).take(np.arange(2)))
        _check_parameters(module, net, stored["frozen"])
        for name, parameter in module.named_parameters():
            frozen = stored["frozen"].get(name)
            parameter.requires_grad_(frozen is None)
            parameter.data = parameter.new_empty(0) if frozen is None else from_stored(frozen)
        for name, part, value in list(_plain_attributes(module)):
            if name in stored["attributes"]:
                old = stored["attributes"][name]
                old = from_stored(old) if isinstance(value, Tensor) else old
                vars(part)[name.rpartition(".")[2]] = old
    return module


def _check_parameters(module: nn.Module, net: Any, frozen: Mapping[str, Array]) -> None:
    found = {name: values for name, values in module.named_parameters() if values.numel()}
    trained = {name for layer in net.layers for name in layer.parameter_names}
    if odd := sorted(found.keys() ^ (trained | frozen.keys())):
        raise ValueError(f"only one of them has the parameters {odd}.")
    for layer in net.layers[: len(net.layers) - net.grows_last_layer]:
        weight = layer.parameter_names[0]
        if found[weight].numel() != layer.n_outputs * layer.n_inputs:
            raise ValueError(f"its {weight} has another size.")


def _plain_attributes(module: nn.Module) -> Iterator[tuple[str, nn.Module, Any]]:
    """Yield numbers and tensors that are neither parameters nor buffers, such as dropout's p."""
    for prefix, part in module.named_modules():
        for name, value in vars(part).items():
            is_number = type(value) in {int, float} and not name.startswith("_")
            if is_number or isinstance(value, Tensor | np.ndarray):
                yield f"{prefix}.{name}", part, value


def _outputs(net: Any, rows: Array) -> Array:
    with _same_draws(), full_precision(CPU):
        return net.outputs(rows, np.arange(len(rows)), CPU)


def _same_draws() -> AbstractContextManager[None]:
    return RandomStream(CPU, np.random.default_rng(0)).alone()
