"""Finding a table's columns by name or position, and the kinds that the user has chosen."""

import difflib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Protocol

from scipy import sparse

from .._utils import kinds as containers
from .._utils.describe import describe
from .._utils.frames import as_frame
from .._utils.typing import Table
from ._kinds import CATEGORY, IGNORED, TEXT

# A budget: at this width, the weights that table features rebuild from their seed take 200 MB.
MAX_COLUMNS = 5000

ColumnList = Sequence[str | int] | str | None
Choices = Mapping[str, Iterable[str | int]]
"""For a kind, the names or positions of the columns that the user wants read as that."""

_PARAMETERS = {CATEGORY: "categorical_columns", TEXT: "text_columns", IGNORED: "ignore_columns"}
CHOICE_CONSTRAINTS = {name: ["array-like", str, None] for name in _PARAMETERS.values()}


class KnownColumn(Protocol):
    @property
    def name(self) -> str | int: ...

    @property
    def is_required(self) -> bool: ...


def holds_texts(X: Table) -> bool:
    """Whether X is one string for each row, and no table."""
    kinds = containers.column_kinds(X) if len(X.shape) == 1 else ()
    return kinds in {(containers.TEXT,), (containers.MIXED,)}


def columns_by_name(
    X: Table, known: Sequence[KnownColumn], has_names: bool
) -> dict[str, tuple[str | int, Any]]:
    """Return each column's name and values, under its name as text."""
    frame, names = as_frame(X), [column.name for column in known]
    values = _array_columns(X) if frame is None else list(frame.iter_columns())
    if frame is not None and has_names:
        labels: list[Any] = frame.columns
        names = [name if type(name) is int else str(name) for name in labels]
    elif not names:
        names = list(range(len(values)))
    elif len(names) != len(values):
        raise ValueError(
            f"X has {len(values)} columns, but earlier there were {len(names)}. Columns can "
            "be added only to frames with names, if the first call had such a frame."
        )
    found = {str(name): (name, each) for name, each in zip(names, values, strict=True)}
    if len(found) < len(names):
        raise ValueError(f"Some columns of X share a name: {names}. Rename them.")
    for column in known:
        if column.is_required and str(column.name) not in found:
            raise ValueError(_absent(column.name, found.keys() - {str(c.name) for c in known}))
    return found


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {n_columns:,} columns, and a raw table may have at most {MAX_COLUMNS:,}. Drop "
            "some, pass text and categories as they are instead of encoded, or fit a linear model "
            "with ContinualRidge or ContinualRidgeClassifier, which take any width."
        )


def warn_of_unknown(
    names: Iterable[Any],
    known: Sequence[KnownColumn],
    ignored: Iterable[Any],
    advice: str | None = None,
) -> None:
    expected = {str(name) for name in (*ignored, *(column.name for column in known))}
    if unknown := [name for name in names if str(name) not in expected]:
        warnings.warn(
            f"The columns {unknown} of X have not been learned, and are ignored. "
            f"{advice or 'To learn them, pass them to partial_fit.'} Otherwise drop them.",
            UserWarning,
            stacklevel=5,
        )


def read_choices(estimator: Any) -> dict[str, list[Any]]:
    """Validate ``categorical_columns``, ``text_columns`` and ``ignore_columns``."""
    choices = {}
    for kind, name in _PARAMETERS.items():
        value = getattr(estimator, name)
        choices[kind] = [] if value is None else [value] if isinstance(value, str) else list(value)
        for entry in choices[kind]:
            if isinstance(entry, bool) or not isinstance(entry, str | Integral):
                raise ValueError(f"{name} must list names or positions. Got {entry!r}.")
    return choices


def described_choices(estimator: Any) -> dict[str, str]:
    return {_PARAMETERS[kind]: describe(names) for kind, names in read_choices(estimator).items()}


def chosen_kinds(
    choices: Choices, columns: Sequence[KnownColumn], n_first: int, is_first: bool
) -> dict[str, str]:
    """Positions count among the first call's columns."""
    names, chosen = [str(column.name) for column in columns], dict[str, str]()
    for kind, entries in choices.items():
        for entry in entries:
            name = str(entry)
            if not isinstance(entry, str) and name not in names:
                if not -n_first <= entry < n_first:
                    raise ValueError(f"X has {n_first} columns, so there is no column {entry}.")
                name = names[:n_first][entry]
            if chosen.setdefault(name, kind) != kind:
                raise ValueError(f"Column {name!r} is listed as both {chosen[name]} and {kind}.")
    for name in sorted(chosen.keys() - names) if is_first else ():
        for nearest in difflib.get_close_matches(name, set(names) - chosen.keys(), 1, cutoff=0.75):
            warnings.warn(
                f"The column {name!r} is listed in {_PARAMETERS[chosen[name]]}, but X has none. "
                f"Did you mean {nearest!r}? If it is to come later, all is well.",
                UserWarning,
                stacklevel=2,
            )
    return chosen


def _array_columns(X: Table) -> list[Any]:
    if not sparse.issparse(X):
        return list(X.T)
    X = sparse.csc_array(X)
    return [X[:, [position]] for position in range(X.shape[1])]


def _absent(name: str | int, unknown: set[str]) -> str:
    nearest = difflib.get_close_matches(str(name), sorted(unknown), n=1, cutoff=0.4)
    hint = (
        f" The nearest name is {nearest[0]!r}: if that is the same, rename it." if nearest else ""
    )
    return (
        f"X lacks the column {name!r}, which the first call had.{hint} If it is "
        f"discontinued, pass it as missing values: X[{name!r}] = None."
    )
