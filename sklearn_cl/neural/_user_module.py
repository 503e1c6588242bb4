"""Copying the user's module, and finding its layers and the input that it takes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._typing import Array
from . import _tuned
from ._derivatives import output_gradients, traced_forward
from ._devices import CPU, Autocast
from ._flat_module import FlatModule, Layer, first_tensor

# Finding a module's layers by running it on a few rows.
#
# Types alone do not tell: a Linear may be bypassed, as in attention, or share its weight.

_KINDS = {nn.Linear: "dense", nn.Conv2d: "conv", nn.Embedding: "embedding"}
# A wrong reading of a layer is off by about 1. These leave room for single and half precision.
_TOLERANCE = 1e-2
_HALF_TOLERANCE = 0.1


class Anatomy(NamedTuple):
    """What ``inspect_module`` finds."""

    layers: tuple[Layer, ...]
    n_outputs: int
    has_head: bool
    """Whether the last layer gives the outputs, and may have any number of them."""
    output_name: str
    """The last submodule to apply a trained matrix."""
    scores_from: str | None
    """The last ``Linear``, if the module returns its softmax and not its outputs."""
    widest: int
    """About a quarter of the values that a traced forward pass holds for each row."""


def inspect_module(module: nn.Module, x: Tensor) -> Anatomy:
    """Describe a module without changing it. This draws from torch's global generator."""
    trial = copy_sharing_frozen(module).eval()
    with torch.no_grad():
        for parameter in trial.parameters():
            if parameter.requires_grad:  # zeros would hide the layers before them
                parameter.add_((parameter.norm() == 0) * 0.1 * torch.randn_like(parameter))
    outputs, calls = _record_calls(trial, x)
    try:
        trial(x[:1])
    except (IndexError, RuntimeError, ValueError) as error:
        raise ValueError(
            f"module fails on a batch of one row ({error}). If it calls squeeze(), name the axis."
        ) from error

    # The scores are the last Linear's outputs, if the module returns those or their softmax.
    linears = [call for call in calls if isinstance(trial.get_submodule(call[0]), nn.Linear)]
    last, is_softmax, gives_scores = None, False, False
    if linears and linears[-1][1].numel() == outputs.numel():
        last, scores = linears[-1][0], linears[-1][1].reshape(len(x), -1).to(outputs.dtype)
        rtol = max(1e-5, 2 * torch.finfo(outputs.dtype).eps)  # it may work in half precision
        endings = scores.softmax(dim=1), scores.log_softmax(dim=1)
        is_softmax = any(torch.allclose(outputs, ending, rtol) for ending in endings)
        gives_scores = is_softmax or torch.equal(outputs, scores)
    scores_from = last if is_softmax else None

    # In θ, the parameters outside any hooked layer come first, each as a layer of its own. The
    # hooked layers follow in the order of running.
    order = {name: position for position, (name, _) in enumerate(calls)}
    hooked = sorted(_hooked_layers(trial, x, scores_from), key=lambda layer: order[layer.name])
    layers = (*_lone_layers(trial, hooked), *hooked)
    has_head = (
        gives_scores
        and (layers[-1].name, layers[-1].n_outputs) == (last, outputs.shape[1])
        and _may_resize(trial, layers[-1], x)
    )
    output_name = ""
    for name, _ in calls:
        weight = getattr(trial.get_submodule(name), "weight", None)
        if isinstance(weight, Tensor) and weight.ndim > 1 and weight.requires_grad:
            output_name = name
    widths = {layer.name: layer.n_inputs / layer.n_outputs for layer in hooked if layer.is_factored}
    values = sum(z.numel() * (1 + widths.get(name, 0)) for name, z in calls) / len(x)
    widest = int(values / 4) + 1
    return Anatomy(layers, outputs.shape[1], has_head, output_name, scores_from, widest)


def runs_alike(module: nn.Module, x: Tensor, other: Tensor, cast: Autocast) -> bool:
    """Whether it gives about its usual outputs, and a gradient, on ``other`` under ``cast``.

    Not all do: ``view`` refuses a layout, and some operations lack bfloat16.
    """
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    with torch.no_grad():
        expected = first_tensor(module(x.clone()))
    try:
        with cast():
            outputs = first_tensor(module(other.clone()))
        torch.autograd.grad(outputs.sum(), trained, allow_unused=True)
    except (RuntimeError, TypeError, ValueError):
        return False
    return bool((outputs.detach() - expected).norm() <= _HALF_TOLERANCE * expected.norm())


def looks_trained(module: nn.Module) -> bool:
    """Tell pretrained weights from fresh ones, by most of the matrices.

    The largest singular value of m × n independent numbers is (√m + √n) times their size.
    Training raises some directions well above that.
    """
    verdicts = []
    for parameter in module.parameters():
        matrix = parameter.detach().flatten(1).float() if parameter.ndim > 1 else None
        if matrix is None or min(matrix.shape) < _tuned.MIN_SIDE_OF_JUDGED_MATRIX:
            continue
        matrix = matrix - matrix.mean()
        largest = torch.svd_lowrank(matrix, q=2, niter=4)[1][0]
        by_chance = matrix.std() * sum(side**0.5 for side in matrix.shape)
        verdicts.append(bool(largest > _tuned.SPIKE_OF_TRAINED_MATRIX * by_chance))
    return 2 * sum(verdicts) > len(verdicts)


def copy_module(module: nn.Module, replacements: dict[int, Any] | None = None) -> nn.Module:
    """Like ``deepcopy``, which alone fails on tensors of the compressed sparse layouts."""
    values = (v for part in module.modules() for v in (*part.buffers(False), *vars(part).values()))
    sparse = {
        id(value): value.clone()
        for value in values
        if isinstance(value, Tensor) and value.layout != torch.strided
    }
    return deepcopy(module, sparse | (replacements or {}))


def copy_sharing_frozen(module: nn.Module, device: torch.device | None = None) -> nn.Module:
    """Copy a module, but not the values of its frozen parameters."""
    frozen = {
        id(parameter): nn.Parameter(parameter.detach(), requires_grad=False)
        for parameter in module.parameters()
        if not parameter.requires_grad
    }
    copy = copy_module(module, frozen)
    return copy if device is None else copy.to(device)


def flatten_weights(module: nn.Module, layers: Sequence[Layer]) -> Tensor:
    """Return θ: the parameters of these layers as one vector."""
    matrices = [
        [module.get_parameter(name).reshape(layer.n_outputs, -1) for name in layer.parameter_names]
        for layer in layers
    ]
    return torch.cat([torch.cat(columns, dim=1).flatten() for columns in matrices]).detach()


def _record_calls(module: nn.Module, x: Tensor) -> tuple[Tensor, list[tuple[str, Tensor]]]:
    """Return the outputs, and each submodule's name and output in the order of running."""
    calls: list[tuple[str, Tensor]] = []
    with ExitStack() as stack:
        for name, part in module.named_modules():

            def note(_: object, __: object, output: object, name: str = name) -> None:
                output = output[0] if isinstance(output, tuple) and output else output
                if isinstance(output, Tensor):
                    calls.append((name, output.detach().clone()))

            stack.enter_context(part.register_forward_hook(note))
        outputs = first_tensor(module(x))
    if outputs.shape[:1] != x.shape[:1] or not outputs.requires_grad:
        raise ValueError(
            "module must return one row of scores per row of X, which depend on its trained "
            f"parameters. For {len(x)} rows it returned shape {tuple(outputs.shape)}, with "
            f"requires_grad={outputs.requires_grad}."
        )
    return outputs.detach().reshape(len(x), -1), calls


def _may_resize(module: nn.Module, head: Layer, x: Tensor) -> bool:
    """Whether the module gives one more output if its head has one more row."""
    trial = copy_sharing_frozen(module)
    for parameter in trial.get_submodule(head.name).parameters():
        if not parameter.requires_grad:
            return False
        parameter.data = torch.cat([parameter.data, parameter.data[:1]])
    try:
        return bool(first_tensor(trial(x)).numel() == len(x) * (head.n_outputs + 1))
    except (RuntimeError, ValueError):  # its size is written elsewhere too
        return False


def _hookable_layers(module: nn.Module) -> Iterator[Layer]:
    """Yield the trained submodules whose types say that they can be hooked."""
    owned = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
    for name, part in module.named_modules():
        kind = next((kind for cls, kind in _KINDS.items() if isinstance(part, cls)), None)
        if kind is None or getattr(part, "groups", 1) != 1:
            continue
        weight, bias = Layer(0, 0, True, name).parameter_names
        if weight in owned:
            shape = tuple(module.get_parameter(weight).shape)
            n_inputs = module.get_parameter(weight).numel() // shape[0]
            dims = () if kind == "dense" else shape
            yield Layer(shape[0], n_inputs, bias in owned, name, kind, dims)


def _lone_layers(module: nn.Module, hooked: Sequence[Layer]) -> Iterator[Layer]:
    """Yield a layer for each trained parameter that belongs to none of the ``hooked``."""
    taken = {name for layer in hooked for name in layer.parameter_names}
    for name, parameter in module.named_parameters():
        if parameter.requires_grad and parameter.numel() and name not in taken:
            kind, n_rows = ("matrix", len(parameter)) if parameter.ndim > 1 else ("vector", 1)
            yield Layer(n_rows, parameter.numel() // n_rows, False, name, kind, (*parameter.shape,))


def _hooked_layers(module: nn.Module, x: Tensor, scores_from: str | None) -> Iterator[Layer]:
    """Yield the layers whose traces give the gradients that autograd gives, row by row."""
    layers = list(_hookable_layers(module))
    if not layers:
        return
    theta = flatten_weights(module, layers)
    flat = FlatModule(copy_sharing_frozen(module), theta, layers, 1, scores_from)
    outputs, traces = traced_forward(flat, x)
    cotangent = torch.randn_like(outputs)
    expected = torch.zeros_like(flat.weights)
    for row in torch.eye(len(x), dtype=outputs.dtype, device=outputs.device):
        expected += flat.differentiate(outputs, cotangent * row[:, None], keep_graph=True).square()
    for depth, trace in traces.items():
        truth = flat.matrices(expected)[depth].cpu().double()
        is_half = trace.returned[0].dtype.itemsize < 4
        for row_axis in (0, 1):
            trial = trace._replace(layer=trace.layer._replace(row_axis=row_axis))
            try:
                gradients = output_gradients(outputs, cotangent, {depth: trial}).values()
                error = trial.squares(gradients, outputs.new_ones(len(x))).cpu() - truth
            except (IndexError, RuntimeError):  # the rows are not on this axis
                continue
            if error.norm() <= (_HALF_TOLERANCE if is_half else _TOLERANCE) * truth.norm():
                yield trial.layer
                break


# Making a private copy of the user's module, and finding out what input it takes.

MODULE_PREFIX = "module__"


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
            built = copy_module(module)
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
    if any(dtype.is_complex for dtype in dtypes):
        raise ValueError(
            "module trains complex parameters. Hold each as a real one with a last axis of 2, "
            "and call torch.view_as_complex on it in forward."
        )
    built.zero_grad()
    for part in built.modules():
        if isinstance(part, nn.Embedding | nn.EmbeddingBag):
            part.sparse = False  # a penalty gives every weight a gradient
    built.to(CPU).eval()
    # Unlike to(dtype), these leave complex buffers as they are.
    return built.double() if torch.float64 in dtypes else built.float()


def accepted_rows(module: nn.Module, values: Array) -> Tensor:
    """Return the rows as floats, or as integers if the module needs those. Lazy layers start."""
    like = next(p for p in module.parameters() if p.requires_grad)
    dtype = like.dtype
    errors = []
    for candidate in [dtype, torch.int64] if (values % 1 == 0).all() else [dtype]:
        rows = torch.tensor(values, dtype=candidate).to(like.device)
        try:
            with torch.no_grad():
                module(rows.clone())
            return rows
        except (AssertionError, IndexError, RuntimeError, ValueError) as error:
            errors.append((candidate, error))
    reasons = "".join(f"\nAs {candidate}: {error}" for candidate, error in errors)
    raise ValueError(
        f"module cannot run on rows of shape {values.shape[1:]}. Give X the shape and values that "
        f"its forward takes, with the rows on the first axis.{reasons}"
    ) from errors[-1][1]
