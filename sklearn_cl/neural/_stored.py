"""A user's module as data, so that a file can hold it without its code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._typing import Array
from ._adopted import Adopted, private_module
from ._device import seeded, to_numpy

_CPU = torch.device("cpu")


def describe_module(net: Adopted) -> dict[str, Array]:
    """Return the frozen parameters. The net itself holds all other values."""
    parameters = net.skeleton.named_parameters()
    return {name: to_numpy(values) for name, values in parameters if not values.requires_grad}


def fingerprint(net: Adopted) -> Array:
    """Return the outputs on made-up rows, by which another module is told from this one."""
    with seeded(_CPU, np.random.default_rng(0)):
        return net.outputs(_made_up_rows(net), np.arange(2), _CPU)


def check_fingerprint(net: Adopted, expected: Array) -> None:
    found = fingerprint(net)
    tolerance = 1e-3 * np.abs(np.nan_to_num(expected)).max() + 1e-6
    if found.shape != expected.shape or not np.allclose(found, expected, 0, tolerance, True):
        raise ValueError(
            "with the stored weights it gives other outputs. Its forward must be the same, and "
            "any tensor that it holds must be a parameter or a buffer."
        )


def rebuild_module(net: Adopted, params: Mapping[str, Any]) -> torch.nn.Module:
    """Return the skeleton for a net that has the result of ``describe_module`` in its place."""
    frozen: Any = net.skeleton
    options = {k.removeprefix("module__"): v for k, v in params.items() if k.startswith("module__")}
    with seeded(_CPU, np.random.default_rng(0)), torch.inference_mode(False), torch.no_grad():
        module = private_module(params["module"], options).to(getattr(torch, net.theta.dtype.name))
        module(net.read(_made_up_rows(net), np.arange(2), _CPU).take(np.arange(2)))  # lazy layers
        trained = {name for layer in net.layers for name in layer.parameter_names}
        found = {name: values for name, values in module.named_parameters() if values.numel()}
        if odd := sorted(found.keys() ^ (trained | frozen.keys())):
            raise ValueError(f"only one of them has the parameters {odd}.")
        for name, parameter in found.items():
            parameter.requires_grad_(name in trained)
            is_frozen = name in frozen
            parameter.data = torch.from_numpy(frozen[name]) if is_frozen else parameter.new_empty(0)
    return module


def _made_up_rows(net: Adopted) -> Array:
    width = int(np.prod(net.row_shape))
    values = (np.arange(2 * width).reshape(2, width) * 0.618) % 1
    return 0 * values if net.takes_tokens else values
