"""The parameters of a refit, as they were at the call that asked for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from tqdm.auto import tqdm

from .._base import plain_label
from .._storage import record
from .._utils.typing import Array
from ..reading import BOOLEAN, EMPTY, NUMBER, Schema, TypedTable


@record("refit_settings")
@dataclass(frozen=True, kw_only=True)
class Settings:
    decay: float
    window: int | None
    class_weight: dict[Any, float] | str | None
    monotonic_cst: dict[str, int] | tuple[int, ...]
    group_size: int
    max_stand_ins: int
    n_jobs: int | None = field(compare=False)
    verbose: bool = field(compare=False)

    @classmethod
    def of(cls, model: Any) -> Self:
        class_weight = getattr(model, "class_weight", None)
        if isinstance(class_weight, dict):
            class_weight = {plain_label(label): each for label, each in class_weight.items()}
        return cls(
            decay=float(model.decay),
            window=model.window and int(model.window),
            class_weight=class_weight or None,
            monotonic_cst=_read_constraints(model.monotonic_cst),
            group_size=int(model.group_size),
            max_stand_ins=int(model.max_stand_ins),
            n_jobs=model.n_jobs and int(model.n_jobs),
            verbose=bool(model.verbose),
        )

    @property
    def n_threads(self) -> int:
        """0 leaves it to OpenMP, which follows ``OMP_NUM_THREADS`` and a search's workers."""
        return effective_n_jobs(self.n_jobs) if self.n_jobs else 0

    def progress(self, steps: Sequence[Any], what: str) -> Iterable[Any]:
        return tqdm(steps, what, unit="step") if self.verbose else steps

    def directions(self, schema: Schema, table: TypedTable) -> Array:
        """Return the monotonic constraint on each of the table's columns."""
        kinds, given = {str(c.name): c.kind for c in schema.columns}, self.monotonic_cst
        if isinstance(given, tuple):
            if len(given) != len(kinds):
                raise ValueError(
                    f"monotonic_cst has {len(given)} entries, but X has {len(kinds)} columns of "
                    "its own. Give one for each, or a dict by name."
                )
            given = dict(zip(kinds, given, strict=True))
        for name, direction in given.items():
            if name not in kinds:
                raise ValueError(
                    f"monotonic_cst names the column {name!r}, but X has only {list(kinds)}. "
                    "Correct the name, or add the constraint once that column has come."
                )
            if direction and kinds[name] not in {NUMBER, BOOLEAN, EMPTY}:
                raise ValueError(
                    f"monotonic_cst constrains the column {name!r}, which is read as "
                    f"{kinds[name]}. Only numbers and booleans have a direction."
                )
        return np.array([given.get(name, 0) for name in table.names], int)


def _read_constraints(given: Any) -> dict[str, int] | tuple[int, ...]:
    is_named = given is None or isinstance(given, Mapping)
    pairs = list((given or {}).items() if is_named else enumerate(given))
    for name, direction in pairs:
        if not isinstance(direction, Integral | float) or direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst[{name!r}] must be -1, 0 or 1. Got {direction!r}.")
    return {str(n): int(d) for n, d in pairs} if is_named else tuple(int(d) for _, d in pairs)
