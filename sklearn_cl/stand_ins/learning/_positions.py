"""Settings of the user's estimator that name columns, which must follow them to their places.

An estimator may get a column as several, or not at all, and gets the means of ids after the rest.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.compose import ColumnTransformer, make_column_selector

from ..._typing import Array
from ...reading import SPARSE, TEXTS, TypedTable
from .._rows import MeanColumn
from ._contract import BOOSTING, Leaf, leaves_of, library_of, parts_of
from ._presentation import Presentation

_DIRECTIONS = {"monotone_constraints", "monotone_constraint", "mc", "monotonic_cst"}
_INTERACTIONS = {"interaction_constraints", "interaction_cst"}
_NAMED_INTERACTIONS = ("pairwise", "no_interactions")
_CATEGORY_LISTS = {"cat_features", "categorical_features", "categorical_feature"}
_OTHERS_BY_COLUMN = re.compile(
    r"feature_(weights|types|contri|penalty)|max_bin_by_feature|cegb_penalty_feature_.*"
    r"|(ignored|text|embedding)_features|(first|per)_.*feature.*|forced(splits|bins)_filename"
)


class ShownColumns(NamedTuple):
    """How the columns that an estimator gets stand to the user's."""

    names: list[Any]
    is_category: list[bool]
    own_names: list[Any]
    """Those of the user's columns."""
    origins: list[int]
    """For each shown column, the position of the user's column that it comes from."""
    direct: dict[int, int]
    """For each of the user's columns that is shown as it is, its position among the shown."""
    directions: Array
    """This library's own ``monotonic_cst`` for each shown column."""

    @classmethod
    def of(cls, presentation: Presentation, table: TypedTable, directions: Array) -> Self:
        """``directions`` are by the columns of ``table``."""
        row = table.take(np.arange(1))
        if presentation.schema.container in {SPARSE, TEXTS}:  # whose columns stay as they are
            names = list[Any](range(width := presentation(row).shape[1]))
            nothing = np.zeros(width, int)
            return cls(names, [False] * width, names, names, dict(enumerate(names)), nothing)
        own_names = list(presentation.own_names)
        positions = {str(name): position for position, name in enumerate(own_names)}
        columns = presentation.columns(row.aligned(presentation.header))
        names, is_category, origins, direct = list[Any](columns), [], [], dict[int, int]()
        shown_directions = []
        for place, (name, column) in enumerate(columns.items()):
            source = str(name) if column.place is None else table.names[column.place]
            mean = MeanColumn.named(source)
            origins.append(positions[mean.column if mean else source])
            direct |= {origins[-1]: place} if column.is_direct and not mean else {}
            is_category.append(column.values.dtype == "category")
            is_held = column.is_direct and column.place is not None
            shown_directions.append(directions[column.place] if is_held else 0)
        for bag in presentation.header.bags:
            names += presentation.ngram_names(bag)
            origins += [positions[bag.name]] * len(bag.keys)
        more = len(names) - len(columns)
        shown = np.pad(np.array(shown_directions, int), (0, more))
        return cls(names, is_category + [False] * more, own_names, origins, direct, shown)

    @property
    def are_in_place(self) -> bool:
        """Whether each of the user's columns has its own position. Others may follow them."""
        return all(self.direct.get(own) == own for own in range(len(self.own_names)))

    @property
    def are_unchanged(self) -> bool:
        return self.are_in_place and len(self.names) == len(self.own_names)

    def own_position(self, setting: str, column: Any) -> int:
        if isinstance(column, str) and column in self.own_names:
            return self.own_names.index(column)
        if not isinstance(column, str) and 0 <= column < len(self.own_names):
            return int(column)
        raise ValueError(
            f"{setting} names the column {column!r}, but X has {self.own_names}. Correct it."
        )

    def place(self, setting: str, column: Any) -> int:
        """Return where one of the user's columns is shown."""
        if (own := self.own_position(setting, column)) not in self.direct:
            raise ValueError(
                f"{setting} names the column {self.own_names[own]!r}, which the estimator does not "
                "get as one column: it is ignored, empty, a text, or spread over indicators. Take "
                f"it out of {setting}."
            )
        return self.direct[own]


def move_column_settings(estimator: Any, shown: ShownColumns) -> None:
    """Move the settings that name columns to where those are shown, or refuse them."""
    for part in parts_of(estimator):
        _check_grid(part, shown)
    _widen_selectors([each for each in parts_of(estimator) if isinstance(each, ColumnTransformer)])
    for leaf in leaves_of(estimator):
        if leaf.transformers and isinstance(first := leaf.transformers[0], ColumnTransformer):
            first.transformers = [
                (*each[:2], _moved_selection(each[2], shown)) for each in first.transformers
            ]
        if leaf.gets_shown_columns:
            _move_leaf_settings(leaf.estimator, shown)
        if shown.directions.any():
            _constrain(leaf, shown.directions)


def _move_leaf_settings(estimator: Any, shown: ShownColumns) -> None:
    params = {k: v for k, v in estimator.get_params(deep=False).items() if v is not None}
    categories = {place for place, flag in enumerate(shown.is_category) if flag}
    if library_of(estimator) == "catboost":
        params.setdefault("cat_features", ())
    for name, value in params.items():
        if name in _CATEGORY_LISTS and not isinstance(value, str):
            is_mask = len(value) and np.asarray(value).dtype == bool
            columns = np.flatnonzero(value) if is_mask else value
            listed = {shown.place(name, column) for column in columns}
            if library_of(estimator) == "catboost" and (others := listed - categories):
                raise ValueError(
                    f"{name} names the columns {[shown.names[each] for each in others]}, which are "
                    "not read as categories. List them in this model's categorical_columns, and "
                    "pass X as a frame."
                )
            if listed or categories:  # CatBoost can be cloned with a tuple, and not with a list
                estimator.set_params(**{name: tuple(sorted(listed | categories))})
        elif name in _DIRECTIONS:
            _set_directions(estimator, name, _parse_directions(name, value, shown))
        elif name in _INTERACTIONS and not (shown.are_unchanged or value in _NAMED_INTERACTIONS):
            estimator.set_params(**{name: _moved_interactions(estimator, name, value, shown)})
        elif _OTHERS_BY_COLUMN.fullmatch(name) and not shown.are_unchanged:
            raise _cannot_move(name, shown)


def _parse_directions(setting: str, value: Any, shown: ShownColumns) -> Array:
    """Read any library's form: a list, a dict, or either written as a string."""
    if isinstance(value, str):
        entries = [each.strip() for each in value.strip("()[] ").split(",") if each.strip()]
        pairs = [each.rpartition(":") for each in entries]
        by_column = {int(k) if k.isdecimal() else k: int(v) for k, _, v in pairs}
        value = by_column if ":" in value else [int(each) for each in entries]
    if not isinstance(value, Mapping):
        if len(value) == len(shown.names) != len(shown.own_names):  # made for ``stand_ins().X``
            return np.array(value, int)
        value = dict(enumerate(value))
    directions = np.zeros(len(shown.names), int)
    for column, direction in value.items():
        if isinstance(column, str) and column in shown.names:
            directions[shown.names.index(column)] = direction
        elif direction:
            directions[shown.place(setting, column)] = direction
    return directions


def _set_directions(estimator: Any, setting: str, directions: Array) -> None:
    library, values = library_of(estimator), directions.tolist()
    # CatBoost takes no tuple, and cannot be cloned with a list.
    as_text = f"({','.join(map(str, values))})"
    forms = {"lightgbm": values, "catboost": as_text}
    estimator.set_params(**{setting: forms.get(library, tuple(values))})


def _constrain(leaf: Leaf, directions: Array) -> None:
    estimator, params = leaf.estimator, leaf.estimator.get_params(deep=False)
    name = "monotone_constraints" if library_of(estimator) in BOOSTING else "monotonic_cst"
    if library_of(estimator) not in BOOSTING and name not in params:
        raise ValueError(
            f"monotonic_cst cannot be handed on, as {type(estimator).__name__} has no such "
            "setting. Use the default learner, boosting or a forest."
        )
    if not leaf.gets_shown_columns:
        raise ValueError(
            "monotonic_cst cannot be handed on through a Pipeline that changes the columns. Set "
            "the constraint on its last step, and give this model monotonic_cst=None."
        )
    if params.get(name) is not None:  # which is in the shown columns' order by now
        own = np.array(re.findall(r"-?\d", str(params[name])), int)
        directions = np.where(directions, directions, own)
    _set_directions(estimator, name, directions)


def _moved_interactions(estimator: Any, setting: str, groups: Any, shown: ShownColumns) -> Any:
    """All that is shown of a column may interact as the column may."""
    if isinstance(groups, str):
        groups = [map(int, re.findall(r"\d+", each)) for each in re.findall(r"\[[\d, ]+]", groups)]
    own = [{shown.own_position(setting, column) for column in group} for group in groups]
    moved = [[place for place, origin in enumerate(shown.origins) if origin in g] for g in own]
    return str(moved) if library_of(estimator) == "xgboost" else moved


def _moved_selection(columns: Any, shown: ShownColumns) -> Any:
    """Return a ``ColumnTransformer``'s choice of columns, in which means come after the user's."""
    entries = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
    is_by_name = callable(columns) or not len(entries) or any(isinstance(e, str) for e in entries)
    if is_by_name or shown.are_unchanged:
        return columns
    if not shown.are_in_place:
        raise _cannot_move("A ColumnTransformer's list of positions", shown)
    is_for_shown = np.asarray(columns).dtype == bool and len(columns) == len(shown.names)
    if is_for_shown or (not isinstance(columns, slice) and np.max(columns) >= len(shown.own_names)):
        return columns
    return np.arange(len(shown.own_names))[columns].tolist()


def _check_grid(search: Any, shown: ShownColumns) -> None:
    params = search.get_params(deep=False)
    grids = params.get("param_grid", params.get("param_distributions", []))
    for key in (key for grid in ([grids] if isinstance(grids, Mapping) else grids) for key in grid):
        name = key.rpartition("__")[2]
        is_by_column = name in _DIRECTIONS | _INTERACTIONS | _CATEGORY_LISTS
        if (is_by_column or _OTHERS_BY_COLUMN.fullmatch(name)) and not shown.are_unchanged:
            raise _cannot_move(f"The search's {key}", shown)


def _cannot_move(setting: str, shown: ShownColumns) -> ValueError:
    return ValueError(
        f"{setting} goes by the columns of X, but the estimator gets others: {shown.names[:12]}. "
        "Leave it out, or put the estimator behind a ColumnTransformer that picks columns by name."
    )


def _widen_selectors(transformers: list[ColumnTransformer]) -> None:
    """Strings are shown as categories, and integers as floats, so a choice by type must follow."""
    found = (each[2] for transformer in transformers for each in transformer.transformers)
    selectors = [each for each in found if isinstance(each, make_column_selector)]
    taken = {name for each in selectors for name in _type_names(each.dtype_include)}
    for selector in selectors:
        for side in "dtype_include", "dtype_exclude":
            types = getattr(selector, side)
            names, is_free = _type_names(types), side == "dtype_exclude" or "category" not in taken
            if names & {"object", "string", "str", "o"} and "category" not in names and is_free:
                setattr(selector, side, [*np.ravel(np.array(types, object)), "category"])
            has_floats = any(name.startswith(("float", "number")) for name in names)
            if any(name.startswith(("int", "uint")) for name in names) and not has_floats:
                raise ValueError(
                    f"make_column_selector({side}={types!r}) would find no column, as stand-ins "
                    "hold all numbers as floats. Choose the columns by name, or by 'number'."
                )


def _type_names(types: Any) -> set[str]:
    listed = np.ravel(np.array([] if types is None else types, object))
    return {str(getattr(each, "__name__", each)).lower().rstrip("_") for each in listed}
