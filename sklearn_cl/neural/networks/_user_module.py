"""Making a private copy of the user's module, and finding out what input it takes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..._utils.typing import Array
from ..tensors import CPU
from ._find_layers import copy_module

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
