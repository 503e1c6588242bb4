"""A net that is built on the user's own module."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from ..._storage import from_plain, record
from ..._utils.rows import to_dense
from ..._utils.typing import Array, Table
from .._tuned import MAX_MODULE_ADAM_RATE
from ..tensors import (
    CPU,
    DeviceRows,
    FlatModule,
    RandomStream,
    as_stored,
    from_stored,
    to_numpy,
    to_tensor,
)
from ._find_layers import copy_sharing_frozen, gather, inspect_module
from ._interface import Network
from ._module_as_data import check_fingerprint, describe_module, fingerprint, rebuild_module
from ._user_module import accepted_rows, private_module

# Odd and prime, so that no other axis is easily taken for that of the rows.
_TRIAL_ROWS = 3


@record("own_net")
@dataclass(frozen=True, eq=False)
class UserNet(Network):
    skeleton: nn.Module
    """A private copy that is never run. Of its parameters, only the frozen ones have values."""
    buffers: dict[str, Any]
    row_shape: tuple[int, ...]
    takes_tokens: bool
    fixed_outputs: int | None
    """The number of outputs, if it cannot change."""
    output_name: str
    scores_from: str | None
    widest: int

    @classmethod
    def build(
        cls,
        module: Any,
        options: Mapping[str, Any],
        X: Table,
        row_shape: tuple[int, ...],
        rng: np.random.Generator,
        device: torch.device = CPU,
    ) -> Self:
        """Copy or construct the module, and try it on the first rows of X where it will run."""
        values = to_dense(X[np.arange(_TRIAL_ROWS) % X.shape[0]], np.float64)
        with RandomStream(device, rng).alone():
            skeleton = private_module(module, options)
            is_double = any(p.dtype == torch.float64 for p in skeleton.parameters())
            skeleton.to(CPU if is_double and device.type == "mps" else device)
            x = accepted_rows(skeleton, values.reshape(-1, *row_shape))
            anatomy = inspect_module(skeleton, x)
        theta = to_numpy(gather(skeleton.to(CPU), anatomy.layers))
        for parameter in skeleton.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.new_empty(0)
        return cls(
            theta,
            anatomy.layers,
            skeleton,
            _buffers(skeleton),
            row_shape,
            takes_tokens=not x.is_floating_point(),
            fixed_outputs=None if anatomy.has_head else anatomy.n_outputs,
            output_name=anatomy.output_name,
            scores_from=anatomy.scores_from,
            widest=anatomy.widest,
        )

    @classmethod
    def for_file(cls, plain: dict[str, Any], cache: dict[Any, Any]) -> dict[str, Any]:
        """Put the module's values in its place, and outputs by which to recognise it."""
        net = from_plain(plain)
        if id(net.skeleton) not in cache:  # snapshots share it
            cache[id(net.skeleton)] = describe_module(net)
        return plain | {"skeleton": cache[id(net.skeleton)], "probes": fingerprint(net)}

    @classmethod
    def from_file(
        cls, plain: dict[str, Any], params: dict[str, Any], cache: dict[Any, Any]
    ) -> dict[str, Any]:
        try:
            if cls not in cache:
                cache[cls] = rebuild_module(from_plain(plain), params, plain["probes"])
            plain = plain | {"skeleton": cache[cls]}
            check_fingerprint(from_plain(plain), plain["probes"])
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            message = f"This is not the module that the model was saved with: {error}"
            raise ValueError(message) from error
        return plain

    @property
    def n_outputs(self) -> int:
        return self.fixed_outputs or self.layers[-1].n_outputs

    @property
    def grows_last_layer(self) -> bool:
        return self.fixed_outputs is None

    @property
    def is_hidden(self) -> Array:
        output = f"{self.output_name}."
        return np.array([not f"{layer.name}.".startswith(output) for layer in self.layers])

    def adam_rates(self, move: float) -> list[float]:
        fan_ins = [
            1 if layer.kind in {"embedding", "vector"} else layer.n_inputs for layer in self.layers
        ]
        return [min(move / fan_in, MAX_MODULE_ADAM_RATE) for fan_in in fan_ins]

    def can_have(self, n_outputs: int) -> bool:
        return self.fixed_outputs in {None, n_outputs}

    def cut_to(self, n_outputs: int) -> Self:
        """Drop the outputs beyond ``n_outputs``, if the net allows that."""
        last = self.layers[-1]
        if not self.grows_last_layer or n_outputs >= last.n_outputs:
            return self
        theta = self.theta[: -(last.n_outputs - n_outputs) * last.shape[1]]
        layers = (*self.layers[:-1], last._replace(n_outputs=n_outputs))
        return replace(self, theta=theta, layers=layers)

    def trained_as(self, module: FlatModule) -> Self:
        return replace(super().trained_as(module), buffers=_buffers(module.inner, self.buffers))

    def to_module(self, device: torch.device) -> FlatModule:
        inner = copy_sharing_frozen(self.skeleton, device)
        for name, values in self.buffers.items():
            owner, _, attribute = name.rpartition(".")
            setattr(inner.get_submodule(owner), attribute, from_stored(values, device))
        if self.grows_last_layer:
            vars(inner.get_submodule(self.layers[-1].name))["out_features"] = self.n_outputs
        theta = to_tensor(self.theta, device)
        return FlatModule(inner, theta, self.layers, self.widest, self.scores_from)

    def read(self, X: Table, rows: Array, device: torch.device) -> DeviceRows:
        return DeviceRows(
            X, rows, self.input_scaling, self.theta.dtype, device, self.row_shape, self.takes_tokens
        )

    def standalone(self) -> nn.Module:
        """Return the trained module on the CPU, sharing nothing with this net."""
        inner = self.to_module(CPU).inner
        for parameter in inner.parameters():
            parameter.grad = None
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        return inner


def _buffers(module: nn.Module, before: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Copy the buffers. Snapshots share those that have not changed."""
    old = before or {}
    now = {name: as_stored(buffer) for name, buffer in module.named_buffers()}
    return {name: old[name] if _are_equal(old.get(name), v) else v for name, v in now.items()}


def _are_equal(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_are_equal(old.get(key), value) for key, value in new.items())
    return np.array_equal(old, new)
