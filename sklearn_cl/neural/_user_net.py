"""A net that is built on the user's own module."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._core.rows import to_dense
from .._storage import from_plain, record
from .._typing import Array, Table
from . import _tuned
from ._devices import (
    CPU,
    Autocast,
    RandomStream,
    as_stored,
    from_stored,
    full_precision,
    suits_autocast,
    to_numpy,
    to_tensor,
)
from ._flat_module import FlatModule
from ._network import Network
from ._rows import DeviceRows
from ._user_module import (
    accepted_rows,
    copy_sharing_frozen,
    flatten_weights,
    inspect_module,
    looks_trained,
    module_options,
    private_module,
    runs_alike,
)

# Odd and prime, so that no other axis is easily taken for that of the rows.
_TRIAL_ROWS = 3


@record("own_net")
@dataclass(frozen=True, eq=False)
class UserNet(Network):
    """θ holds the trained parameters of the user's module, and ``skeleton`` all the rest."""

    skeleton: nn.Module
    """A private copy that is never run. Of its parameters, only the frozen ones have values."""
    buffers: dict[str, Any]
    """The module's buffers, such as BatchNorm's statistics, as arrays."""
    row_shape: tuple[int, ...]
    takes_tokens: bool
    fixed_outputs: int | None
    """The number of outputs, if it cannot change."""
    output_name: str
    scores_from: str | None
    widest: int
    """These three are those of the module's ``Anatomy``."""
    is_channels_last: bool = False
    fine_tuning_rates: tuple[float, ...] = ()
    """If the module came pretrained, Adam's rate for each layer, or 0 where it is the usual one."""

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
        with RandomStream(device, rng).alone():
            values = to_dense(X[np.arange(_TRIAL_ROWS) % X.shape[0]], np.float64)
            skeleton = private_module(module, options)
            is_double = any(p.dtype == torch.float64 for p in skeleton.parameters())
            skeleton.to(CPU if is_double and device.type == "mps" else device)
            x = accepted_rows(skeleton, values.reshape(-1, *row_shape))
            anatomy = inspect_module(skeleton, x)
            is_channels_last = (
                x.ndim == 4
                and anatomy.widest >= _tuned.WIDTH_OF_DEEP_NET
                and any(isinstance(part, nn.Conv2d) for part in skeleton.modules())
                and runs_alike(skeleton, x, x.to(memory_format=torch.channels_last), nullcontext)
            )
            is_pretrained = looks_trained(skeleton)
        theta = to_numpy(flatten_weights(skeleton.to(CPU), anatomy.layers))
        for parameter in skeleton.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.new_empty(0)
        rates = []
        if is_pretrained:
            # A step is a small share of a layer's weights. An adapter of zeros gets the usual one.
            runs = np.split(theta, np.cumsum([layer.size for layer in anatomy.layers[:-1]]))
            rates = [_tuned.FINE_TUNING_SHARE * float(np.sqrt(np.mean(run**2))) for run in runs]
            rates[-1] = 0.0 if anatomy.has_head else rates[-1]
        return cls(
            theta,
            anatomy.layers,
            skeleton,
            _copy_buffers(skeleton),
            row_shape,
            takes_tokens=not x.is_floating_point(),
            fixed_outputs=None if anatomy.has_head else anatomy.n_outputs,
            output_name=anatomy.output_name,
            scores_from=anatomy.scores_from,
            widest=anatomy.widest,
            is_channels_last=is_channels_last,
            fine_tuning_rates=tuple(rates),
        )

    @classmethod
    def for_file(cls, plain: dict[str, Any], cache: dict[Any, Any]) -> dict[str, Any]:
        """Put the module's values in its place, and outputs by which to recognise it."""
        net = from_plain(plain)
        if id(net.skeleton) not in cache:  # snapshots share it
            parameters = net.skeleton.named_parameters()
            frozen = {name: as_stored(p) for name, p in parameters if not p.requires_grad}
            attributes = {
                name: as_stored(value) if isinstance(value, Tensor) else value
                for name, _, value in _plain_attributes(net.skeleton)
            }
            cache[id(net.skeleton)] = {"frozen": frozen, "attributes": attributes}
        return plain | {"skeleton": cache[id(net.skeleton)], "probes": _make_probes(net)}

    @classmethod
    def from_file(
        cls, plain: dict[str, Any], params: dict[str, Any], cache: dict[Any, Any]
    ) -> dict[str, Any]:
        """Put the values into the module that the user has passed, and check its outputs."""
        try:
            if cls not in cache:
                cache[cls] = _rebuild_skeleton(from_plain(plain), params, plain["probes"])
            plain = plain | {"skeleton": cache[cls]}
            net = from_plain(plain)
            for rows, expected in plain["probes"]:
                found = _run_probe(net, rows)
                tolerance = 1e-3 * np.abs(np.nan_to_num(expected)).max() + 1e-6
                is_alike = found.shape == expected.shape
                if not (is_alike and np.allclose(found, expected, 0, tolerance, equal_nan=True)):
                    raise ValueError("with the stored weights, it gives other outputs.")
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

    def adam_rates(self, move: float, solves_head: bool = False) -> list[float]:
        """Under a solved head the wide layers must learn too, and so all get about one rate."""
        is_one_input = [layer.kind in {"embedding", "vector"} for layer in self.layers]
        fan_ins = np.where(is_one_input, 1, [layer.n_inputs for layer in self.layers])
        usual = move / fan_ins
        if solves_head:
            shares = np.minimum(_tuned.INPUTS_AT_FULL_RATE / fan_ins, 1) ** 0.5
            usual = _tuned.RATE_UNDER_SOLVED_HEAD * shares
        pairs = zip(self.fine_tuning_rates or 0 * usual, usual, strict=True)
        return [float(min(own or rate, _tuned.MAX_MODULE_ADAM_RATE)) for own, rate in pairs]

    @property
    def suits_rehearsal(self) -> bool:
        is_small = math.prod(self.row_shape) <= _tuned.MAX_WIDTH_FOR_REHEARSAL_ALONE
        # Drawn rows pass for handwriting, but not for photographs, however small.
        is_in_colour = len(self.row_shape) == 3 and min(self.row_shape) > 1
        return is_small and not (is_in_colour or self.takes_tokens)

    @property
    def is_pretrained(self) -> bool:
        return bool(self.fine_tuning_rates)

    def can_have(self, n_outputs: int) -> bool:
        return self.fixed_outputs in {None, n_outputs}

    def with_last_bias(self) -> Self:
        if (last := self.layers[-1]).has_bias:
            return self
        skeleton = copy_sharing_frozen(self.skeleton)
        _add_bias(skeleton.get_submodule(last.name))
        theta = np.r_[self.theta[: -last.size], np.pad(self.last_layer, [(0, 0), (0, 1)]).ravel()]
        layers = (*self.layers[:-1], last._replace(has_bias=True))
        return replace(self, theta=theta, layers=layers, skeleton=skeleton)

    def mixed_precision(
        self, module: FlatModule, inputs: DeviceRows, batch_size: int | None
    ) -> Autocast:
        """Take bfloat16 where the device gains by it, if the module runs under it.

        That is tried at each call, on three rows, as the device and the weights may have changed.
        """
        n_weights = sum(parameter.numel() for parameter in module.inner.parameters())
        n_rows = min(batch_size or len(inputs), len(inputs))
        if not suits_autocast(module.weights, n_rows * n_weights):
            return nullcontext
        cast = partial(torch.autocast, inputs.device.type, torch.bfloat16)
        x = inputs.take(np.arange(_TRIAL_ROWS) % len(inputs))
        with _same_draws():
            return cast if runs_alike(module.inner, x, x, cast) else nullcontext

    def trained_as(self, module: FlatModule) -> Self:
        trained = super().trained_as(module)
        return replace(trained, buffers=_copy_buffers(module.inner, self.buffers))

    def to_module(self, device: torch.device) -> FlatModule:
        inner = copy_sharing_frozen(self.skeleton, device)
        for name, values in self.buffers.items():
            owner, _, attribute = name.rpartition(".")
            setattr(inner.get_submodule(owner), attribute, from_stored(values, device))
        if self.grows_last_layer:
            vars(inner.get_submodule(self.layers[-1].name))["out_features"] = self.n_outputs
        theta = to_tensor(self.theta, device)
        module = FlatModule(inner, theta, self.layers, self.widest, self.scores_from)
        module.is_channels_last = self.is_channels_last
        return module

    def device_rows(self, X: Table, rows: Array, device: torch.device) -> DeviceRows:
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


def _add_bias(linear: Any) -> None:
    linear.bias = nn.Parameter(linear.weight.new_zeros(len(linear.weight)))


def _copy_buffers(module: nn.Module, before: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Copy the buffers. Snapshots share those that have not changed."""
    old = before or {}
    now = {name: as_stored(buffer) for name, buffer in module.named_buffers()}
    return {name: old[name] if _are_equal(old.get(name), v) else v for name, v in now.items()}


def _are_equal(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_are_equal(old.get(key), value) for key, value in new.items())
    return np.array_equal(old, new)


# A user's module as data, so that a file can hold it without its code.


def _make_probes(net: UserNet) -> list[tuple[Array, Array]]:
    """Return made-up rows and their outputs, by which another module is told from this one."""
    width = int(np.prod(net.row_shape))
    ramp = (np.arange(1, 2 * width + 1).reshape(2, width) * 0.618) % 1
    tables = [part for part in net.skeleton.modules() if isinstance(part, nn.Embedding)]
    n_tokens = min((table.num_embeddings for table in tables), default=3)
    tokens = 1 + np.floor(ramp * (n_tokens - 1))
    pairs = []
    for rows in [tokens, np.ones_like(ramp)] + ([] if net.takes_tokens else [ramp, 100 * ramp]):
        with suppress(Exception):  # a module may refuse made-up rows, in any way it likes
            pairs.append((rows, _run_probe(net, rows)))
    return pairs


def _rebuild_skeleton(
    net: UserNet, params: Mapping[str, Any], probes: list[tuple[Array, Array]]
) -> nn.Module:
    """Return the skeleton for a net that has the values from ``for_file`` in its place."""
    stored: Any = net.skeleton
    options = module_options(params)
    with _same_draws(), torch.inference_mode(False), torch.no_grad():
        module = private_module(params["module"], options)
        module = module.double() if net.theta.dtype == np.float64 else module.float()
        for rows, _ in probes[:1]:  # this starts lazy layers
            module(net.device_rows(rows, np.arange(2), CPU).take(np.arange(2)))
        last = net.layers[-1]
        linear = dict(module.named_modules()).get(last.name)
        if last.has_bias and getattr(linear, "bias", 0) is None:
            _add_bias(linear)  # which a solved head has

        found = {name: values for name, values in module.named_parameters() if values.numel()}
        trained = {name for layer in net.layers for name in layer.parameter_names}
        if odd := sorted(found.keys() ^ (trained | stored["frozen"].keys())):
            raise ValueError(f"only one of them has the parameters {odd}.")
        for layer in net.layers[: len(net.layers) - net.grows_last_layer]:
            weight = layer.parameter_names[0]
            if found[weight].numel() != layer.n_outputs * layer.n_inputs:
                raise ValueError(f"its {weight} has another size.")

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


def _plain_attributes(module: nn.Module) -> Iterator[tuple[str, nn.Module, Any]]:
    """Yield numbers and tensors that are neither parameters nor buffers, such as dropout's p."""
    for prefix, part in module.named_modules():
        for name, value in vars(part).items():
            is_number = type(value) in {int, float} and not name.startswith("_")
            if is_number or isinstance(value, Tensor | np.ndarray):
                yield f"{prefix}.{name}", part, value


def _run_probe(net: UserNet, rows: Array) -> Array:
    with _same_draws(), full_precision(CPU):
        return net.outputs(rows, np.arange(len(rows)), CPU)


def _same_draws() -> AbstractContextManager[None]:
    return RandomStream(CPU, np.random.default_rng(0)).alone()
