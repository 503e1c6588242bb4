# mypy: ignore-errors
"""The former entry to training, until the backend calls ``train_module``."""

from types import SimpleNamespace
from typing import Any

from ._train import train_module


def Subject(*parts: Any) -> Any:
    return parts


def Objective(code: Any, **parts: Any) -> Any:
    return SimpleNamespace(code=code, **parts)


def train(subject: Any, jacobian: Any, objective: Any, settings: Any, plan: Any) -> Any:
    _, network, call, scale = subject
    memories = SimpleNamespace(
        penalty=objective.gradient.__self__,
        context=lambda *_: None,
        terms=lambda _: objective.terms,
        extra_rows=lambda *_: objective.extra_rows,
        held_rows=lambda *_: objective.held_rows,
    )
    rest = settings, plan, objective.ridge
    return train_module(
        network, call, jacobian, memories, *rest, code=objective.code, margin_scale=scale
    )
