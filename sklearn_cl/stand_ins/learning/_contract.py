"""What the user's estimator takes, found out from its tags and a few named cases.

This is all that knows how libraries differ. It looks inside pipelines, searches and other wrappers,
and imports none of the optional libraries.
"""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from inspect import signature
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Tags, TargetTags, get_tags
from sklearn.utils.validation import has_fit_parameter

from ..._core.checks import has_learned
from ..._typing import Array
from ...reading import SPARSE, TEXTS, Schema, TypedTable
from .._rows import MeanColumn
from ._presentation import CATEGORIES, COMPLETE_NUMBERS, NATURAL, NUMBERS, Presentation

BOOSTING = {"lightgbm", "xgboost", "catboost"}
_KNOWN = {"sklearn", "imblearn", *BOOSTING}
# These pick rows, whatever the columns hold.
_ROW_PICKERS = {"RandomOverSampler", "RandomUnderSampler"}
# Wrappers that hand on X and y as they get them, and those that hand on only X so. Any other, such
# as bagging, first turns X into an array of numbers.
_PASSES_ALL = re.compile("SearchCV$|^CalibratedClassifierCV$|ThresholdClassifier")
_PASSES_X = re.compile("^(Voting|Stacking|OneVsRest|MultiOutput|TransformedTarget)")


def seeded_copy(estimator: Any, is_classifier: bool, seed: int) -> Any:
    """Return a copy that is seeded, so that the same stand-ins give the same fit."""
    name, wanted = type(estimator).__name__, "classifier" if is_classifier else "regressor"
    if isinstance(estimator, type):
        raise TypeError(f"estimator is the class {estimator.__name__}. Pass an instance of it.")
    if _tags(estimator).estimator_type not in {wanted, None}:
        raise TypeError(f"estimator must be a {wanted}, and {name} is none.")
    if has_learned(estimator):
        raise ValueError(
            f"estimator is a fitted {name}. It is refitted on the stand-ins, so all that it knows "
            "would be lost. Pass sklearn.base.clone(estimator), and teach it its old rows too."
        )
    copy = deepcopy(estimator)  # as CatBoost with cat_features refuses clone
    unseeded = (k for k, v in copy.get_params().items() if k.endswith("random_state") and v is None)
    copy.set_params(**dict.fromkeys(unseeded, seed % 2**31))
    return copy


# Looking inside wrappers


def library_of(estimator: Any) -> str:
    libraries = [cls.__module__.partition(".")[0] for cls in type(estimator).__mro__]
    return next((each for each in libraries if each in BOOSTING), libraries[0])


class Leaf(NamedTuple):
    """An estimator that predicts and wraps no other."""

    estimator: Any
    steps: tuple[Any, ...]
    """The steps of pipelines, and the wrappers that read X, which the rows pass on their way."""
    gets_own_labels: bool
    """Whether y reaches it as it is given."""

    @property
    def transformers(self) -> list[Any]:
        return [step for step in self.steps if type(step).__name__ not in _ROW_PICKERS]

    @property
    def gets_shown_columns(self) -> bool:
        """Whether the columns reach it in their places."""
        return all(map(_keeps_columns, self.steps))

    @property
    def takes_gaps(self) -> bool:
        for step in (*self.transformers, self.estimator):
            if isinstance(step, SimpleImputer | KNNImputer):
                return True
            if not _tags(step).input_tags.allow_nan:
                return False
        return True

    @property
    def takes_categories(self) -> bool:
        params = self.estimator.get_params()
        if library_of(self.estimator) in BOOSTING:
            return not self.transformers and params.get("enable_categorical", True)
        return not self.transformers and params.get("categorical_features") is not None


def leaves_of(estimator: Any, steps: tuple[Any, ...] = (), keeps_y: bool = True) -> list[Leaf]:
    """Find the predictors inside it. ``steps`` and ``keeps_y`` tell what lies on the way there."""
    if isinstance(estimator, Pipeline):
        *head, last = (step for _, step in estimator.steps)
        return leaves_of(last, (*steps, *_flat_steps(head)), keeps_y)
    if not (wrapped := _inner_predictors(estimator)):
        return [Leaf(estimator, steps, keeps_y)]
    passes_all = bool(_PASSES_ALL.search(name := type(estimator).__name__))
    steps = steps if passes_all or _PASSES_X.match(name) else (*steps, estimator)
    return [leaf for each in wrapped for leaf in leaves_of(each, steps, keeps_y and passes_all)]


def _flat_steps(steps: list[Any]) -> Iterator[Any]:
    for step in steps:
        if isinstance(step, Pipeline):
            yield from _flat_steps([each for _, each in step.steps])
        elif _is_estimator(step):
            yield step


def _inner_predictors(estimator: Any) -> list[Any]:
    """Return the predictors among its own parameters, and those that a search may swap in."""
    # The last estimator of a stack reads the others' predictions, and not X.
    params = estimator.get_params(deep=False) | {"final_estimator": None}
    return [each for each in _estimators_in(params) if hasattr(each, "predict")]


def _estimators_in(value: Any) -> Iterator[Any]:
    if _is_estimator(value):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _estimators_in(each)


def parts_of(estimator: Any) -> Iterator[Any]:
    """Yield it, and every estimator inside it."""
    yield estimator
    for each in _estimators_in(estimator.get_params(deep=False)):
        yield from parts_of(each)


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)


def _tags(estimator: Any) -> Tags:
    if hasattr(estimator, "__sklearn_tags__"):
        return get_tags(estimator)
    return Tags(estimator_type=None, target_tags=TargetTags(required=True))


def _keeps_columns(step: Any) -> bool:
    if isinstance(step, SimpleImputer | KNNImputer):
        return not step.add_indicator
    if hasattr(step, "predict") and not hasattr(step, "transform"):  # a wrapper
        return library_of(step) in _KNOWN
    return isinstance(step, OneToOneFeatureMixin) or hasattr(step, "fit_resample")


# The form of X


def presentation_for(estimator: Any, schema: Schema, table: TypedTable) -> Presentation:
    """What prepares columns itself gets them as they are. All others get what they can read."""
    if estimator is None or not {library_of(each) for each in parts_of(estimator)} <= _KNOWN:
        return Presentation.of(schema, table, NATURAL)
    leaves = leaves_of(estimator)
    steps = [step for leaf in leaves for step in leaf.transformers]
    if isinstance(estimator, Pipeline):  # whose last step may take anything too
        steps += [leaf.estimator for leaf in leaves if library_of(leaf.estimator) not in BOOSTING]
    if any(map(_reads_raw_columns, steps)):
        return Presentation.of(schema, table, NATURAL)
    form = NUMBERS if all(leaf.takes_gaps for leaf in leaves) else COMPLETE_NUMBERS
    libraries = {library_of(leaf.estimator) for leaf in leaves}
    readers = (each for leaf in leaves for each in (*leaf.steps, leaf.estimator))
    return Presentation.of(
        schema,
        table,
        CATEGORIES if all(leaf.takes_categories for leaf in leaves) else form,
        is_for_catboost="catboost" in libraries,
        takes_sparse=all(library_of(e) in BOOSTING or _tags(e).input_tags.sparse for e in readers),
        needs_plain_names=bool(libraries & {"lightgbm", "xgboost"}),
    )


def _reads_raw_columns(step: Any) -> bool:
    tags = _tags(step).input_tags
    is_general = isinstance(step, ColumnTransformer | FeatureUnion | FunctionTransformer)
    is_blind = isinstance(step, DummyClassifier | DummyRegressor)
    takes_strings = tags.string or tags.dict or (tags.categorical and hasattr(step, "transform"))
    return is_general or is_blind or hasattr(step, "func") or takes_strings


# Weights and targets


def weight_keyword(estimator: Any) -> str | None:
    """Return the argument of ``fit`` by which weights reach every predictor, if there is one."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        if any(hasattr(step, "fit_resample") for _, step in estimator.steps):
            return None  # a sampler changes the rows, and would leave their weights behind
        return (inner := weight_keyword(last)) and f"{name}__{inner}"
    keywords = {weight_keyword(each) for each in _inner_predictors(estimator)}
    if type(estimator).__name__.endswith("SearchCV") and hasattr(estimator.estimator, "score"):
        # A search hands any argument on, but weighs its scores only by this one.
        weighs_scores = "sample_weight" in signature(estimator.estimator.score).parameters
        return "sample_weight" if keywords == {"sample_weight"} and weighs_scores else None
    takes_them = has_fit_parameter(estimator, "sample_weight") and keywords <= {"sample_weight"}
    return "sample_weight" if takes_them else None


def takes_all_outputs(estimator: Any) -> bool:
    tags = _tags(estimator)
    if tags.classifier_tags:
        return tags.classifier_tags.multi_label
    return tags.target_tags.multi_output


def needs_numbered_classes(estimator: Any) -> bool:
    """XGBoost takes only the labels 0 to k − 1."""
    return any(library_of(leaf.estimator) == "xgboost" for leaf in leaves_of(estimator))


def adapt_class_settings(estimator: Any, classes: Array) -> None:
    """Fit settings that were made for all classes to those that the stand-ins now have."""
    for leaf in (each for each in leaves_of(estimator) if each.gets_own_labels):
        params, library = leaf.estimator.get_params(deep=False), library_of(leaf.estimator)
        for name in "class_weight", "class_weights":
            weights = params.get(name)
            if isinstance(weights, dict) and weights.keys() - set(classes.tolist()):
                met = {label: weights.get(label, 1.0) for label in classes.tolist()}
                leaf.estimator.set_params(**{name: met})
        objective = str(params.get("objective"))
        if library == "xgboost" and objective.startswith("multi:"):
            two_classes = {"objective": "binary:logistic"} if len(classes) == 2 else {}
            leaf.estimator.set_params(num_class=None, **two_classes)
        elif library == "lightgbm" and re.match("multiclass|softmax|ov[ar]", objective):
            leaf.estimator.set_params(num_class=len(classes))


# Settings that name columns, which must follow them to their places
#
# An estimator may get a column as several, or not at all, and gets the means of ids after the rest.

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
