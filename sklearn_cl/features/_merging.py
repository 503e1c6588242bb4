"""One transformer for the rows of several models, if it gives each the features that it had."""

from dataclasses import replace
from typing import Any

import joblib
import numpy as np

from ..reading import EMPTY
from ._columns import Column
from ._for_learners import changed, is_growing, reads_tables, thawed

_RECIPE = (
    "Fit a TableFeatures once, on a sample that has every column, and give each site "
    "features=FrozenEstimator(that)."
)


def merged_features(a: Any, b: Any) -> Any:
    """Raise if the two make different features of some row that either has learned."""
    if not (reads_tables(a) and reads_tables(b) and is_growing(a) == is_growing(b)):
        if a is not b and joblib.hash(thawed(a)) != joblib.hash(thawed(b)):
            raise ValueError(
                f"The fitted features differ: {thawed(a)!r} and {thawed(b)!r}. Give the models one "
                "random_state. If the transformer learns from the rows, fit it once on a shared "
                "sample, and pass it in a FrozenEstimator."
            )
        return a
    first, second = thawed(a)._state, thawed(b)._state
    if first.structure != second.structure:
        raise ValueError(f"The TableFeatures differ: {thawed(a)!r} and {thawed(b)!r}. {_RECIPE}")
    ours, theirs = ({str(c.name): c for c in each.encoder.columns} for each in (first, second))
    if not first.encoder.has_names and len(ours) != len(theirs):
        raise ValueError(f"One model has {len(ours)} columns, and another {len(theirs)}.")
    columns = tuple(_merged_column(ours.get(name), theirs.get(name)) for name in ours | theirs)
    if first.seed != second.seed or not np.array_equal(first.scales, second.scales):
        raise ValueError(
            f"The features were drawn from different seeds. Use one random_state. Better: {_RECIPE}"
        )
    if first.columns.is_frame:
        a = changed(a, columns=first.columns.joined(second.columns))
    return changed(a, encoder=replace(first.encoder, columns=columns))


def _merged_column(a: Column | None, b: Column | None) -> Column:
    some = a or b
    assert some is not None
    a, b = a or Column(some.name), b or Column(some.name)
    if a.kind == EMPTY:
        a, b = b, a
    if b.kind == EMPTY and a.is_late:
        return replace(a, is_required=a.is_required and b.is_required)
    if a.is_late != b.is_late:
        difference = "was in the first call of one model, and not of another"
    elif a.kind != b.kind:
        difference = f"is read as {a.kind} in one model, and as {b.kind} in another"
    elif _units(a) != _units(b) or (a.spread and b.spread and a.spread != b.spread):
        difference = (
            f"has other units in each model: centre {a.centre!r} and spread {a.spread:.6g}, "
            f"against {b.centre!r} and {b.spread:.6g}"
        )
    else:
        return replace(
            a,
            spread=a.spread or b.spread,
            notation=a.notation.joined(b.notation),
            known_words=a.known_words and b.known_words and a.known_words.added(*b.known_words),
            low=tuple(map(min, a.low, b.low)),
            high=tuple(map(max, a.high, b.high)),
        )
    raise ValueError(f"Column {a.name!r} {difference}. {_RECIPE}")


def _units(column: Column) -> tuple[Any, ...]:
    notation = bool(column.notation.is_zoned), column.notation.is_verbatim
    return column.centre, column.parts, column.fences, column.cycle, *notation
