"""A net that is built on the user's own module."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._rows import to_dense
from .._typing import Array, Table
from ._device import CPU, DeviceRows, seeded, to_numpy
from ._inspect import copy_sharing_frozen, gather, inspect_module
from ._module import FlatModule
from ._network import Network

MODULE_PREFIX = "module__"
# Odd and prime, so that no other axis is easily taken for that of the rows.
_TRIAL_ROWS = 3
_MAX_ADAM_RATE = 0.01


@dataclass(frozen=True, eq=False)
class Adopted(Network):
    skeleton: nn.Module
    """A private copy that is never run. Of its parameters, only the frozen ones have values."""
    buffers: dict[str, Array]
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
    ) -> Self:
        """Copy or construct the module, and try it on the first rows of X."""
        values = to_dense(X[np.arange(_TRIAL_ROWS) % X.shape[0]], np.float64)
        with seeded(CPU, rng):
            skeleton = private_module(module, options)
            x = _accepted_rows(skeleton, values.reshape(-1, *row_shape))
            anatomy = inspect_module(skeleton, x)
        theta = to_numpy(gather(skeleton, anatomy.layers))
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
        return [min(move / fan_in, _MAX_ADAM_RATE) for fan_in in fan_ins]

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
            setattr(inner.get_submodule(owner), attribute, torch.tensor(values, device=device))
        if self.grows_last_layer:
            vars(inner.get_submodule(self.layers[-1].name))["out_features"] = self.n_outputs
        theta = torch.tensor(self.theta, device=device)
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


def module_options(params: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the module's own arguments out of an estimator's parameters."""
    names = sorted(name for name in params if name.startswith(MODULE_PREFIX))
    return {name.removeprefix(MODULE_PREFIX): params[name] for name in names}


def private_module(module: Any, options: Mapping[str, Any]) -> nn.Module:
    """Return a new module on the CPU, in float32 unless it is in float64."""
    if isinstance(module, nn.Module):
        if options:
            raise ValueError(
                f"module__{next(iter(options))} is an argument for a module's constructor, but "
                f"module is already built. Pass the class {type(module).__name__} instead."
            )
        try:
            built = deepcopy(module)
        except (RuntimeError, TypeError, ValueError) as error:
            raise ValueError(
                f"module cannot be copied ({error}). Pass its class, or a function that makes it."
            ) from error
    else:
        built = module(**options)
    if not isinstance(built, nn.Module):
        raise TypeError(f"module must give a torch.nn.Module, but gave {type(built).__name__}.")
    if isinstance(built, torch.jit.ScriptModule):
        raise TypeError("A scripted module hides its layers. Pass the module as it was written.")
    dtypes = {parameter.dtype for parameter in built.parameters() if parameter.requires_grad}
    if not dtypes:
        raise ValueError(
            "module has no parameter with requires_grad=True. Unfreeze some, or put the frozen "
            "module's outputs into ContinualRidgeClassifier or ContinualRidge."
        )
    built.zero_grad()
    for part in built.modules():
        if isinstance(part, nn.Embedding | nn.EmbeddingBag):
            part.sparse = False  # a penalty gives every weight a gradient
    return built.to(CPU, torch.float64 if torch.float64 in dtypes else torch.float32).eval()


def _accepted_rows(module: nn.Module, values: Array) -> Tensor:
    """Return the rows as floats, or as integers if the module needs those. Lazy layers start."""
    dtype = next(p.dtype for p in module.parameters() if p.requires_grad)
    errors = []
    for candidate in [dtype, torch.int64] if (values % 1 == 0).all() else [dtype]:
        try:
            with torch.no_grad():
                module(torch.tensor(values, dtype=candidate))
            return torch.tensor(values, dtype=candidate)
        except (AssertionError, IndexError, RuntimeError, ValueError) as error:
            errors.append((candidate, error))
    reasons = "".join(f"\nAs {candidate}: {error}" for candidate, error in errors)
    raise ValueError(
        f"module cannot run on rows of shape {values.shape[1:]}. Give X the shape and values that "
        f"its forward takes, with the rows on the first axis.{reasons}"
    ) from errors[-1][1]


def _buffers(module: nn.Module, before: Mapping[str, Array] | None = None) -> dict[str, Array]:
    """Copy the buffers. Snapshots share those that have not changed."""
    old = before or {}
    now = {name: to_numpy(buffer) for name, buffer in module.named_buffers()}
    return {
        name: old[name] if name in old and np.array_equal(old[name], values) else values.copy()
        for name, values in now.items()
    }
