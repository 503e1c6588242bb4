"""The user's own estimator: what it is shown, and how it is fitted and asked."""

import re
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, TargetTags, get_tags
from sklearn.utils.validation import has_fit_parameter

from ..._core.checks import has_learned
from ..._storage import record
from ..._typing import Array
from ...reading import (
    ARRAY,
    BOOLEAN,
    FRAME,
    IGNORED,
    RARE,
    SPARSE,
    TEXT,
    TEXTS,
    Column,
    Schema,
    TypedTable,
)
from .. import _tuned
from .._rows import MIXED_OUTPUT, MeanColumn, Rows
from ._inputs import DAY, date_parts

# Typed rows as the frame, array or sparse matrix that an estimator gets.

NATURAL, CATEGORIES, NUMBERS, COMPLETE_NUMBERS = "natural", "categories", "numbers", "complete"
"""What an estimator can read: any column; all but dates; numbers and gaps; numbers alone."""

# LightGBM and XGBoost refuse these in a column's name.
_RESERVED = re.compile(r'[][{}":,<]')


@record("presentation")
@dataclass(frozen=True, eq=False)
class Presentation:
    schema: Schema
    header: TypedTable
    """The columns, categories and n-grams that are shown, with no rows."""
    form: str
    indicated: tuple[Array | None, ...] = ()
    """Under the forms of numbers, the codes of each column that get an indicator."""
    fills: Array | None = None
    """Under ``COMPLETE_NUMBERS``, what stands in each column's gaps."""
    has_gaps: Array | None = None
    is_for_catboost: bool = False
    """It needs a gap among categories to be one more category, and takes any name."""
    takes_sparse: bool = True

    @classmethod
    def of(cls, schema: Schema, table: TypedTable, form: str, **options: Any) -> Self:
        if form == CATEGORIES and schema.container != FRAME:
            form = NUMBERS
        if form == NUMBERS and table.bags:  # sparse rows have no gaps
            form = COMPLETE_NUMBERS
        header = header_of(table)
        if schema.container in {FRAME, ARRAY}:
            header = replace(header, bags=tuple(map(_commonest_ngrams, table.bags)))
        if form != NATURAL:  # some estimators fail on a column that is all gaps
            is_empty = np.asarray(np.isnan(table.values).all(axis=0))
            empty = set(compress(table.names, is_empty & ~is_empty.all()))
            shown = tuple(column for column in schema.columns if str(column.name) not in empty)
            schema = replace(schema, columns=shown)
        if form in {NATURAL, CATEGORIES}:
            return cls(schema, header, form, **options)
        is_gap = np.isnan(table.values)
        return cls(
            schema,
            header,
            form,
            tuple(
                None if levels is None else _commonest(column)
                for levels, column in zip(table.levels, table.values.T, strict=True)
            ),
            np.array([*map(_median, table.values.T)]) if form == COMPLETE_NUMBERS else None,
            np.asarray(is_gap.any(axis=0)),
            **options,
        )

    def __call__(self, table: TypedTable) -> Any:
        table, container = table.aligned(self.header), self.schema.container
        if container in {TEXTS, SPARSE}:
            return self._matrix(table)
        columns, bags = self.columns(table), {bag.name: bag for bag in table.bags}
        is_numeric = self.form in {NUMBERS, COMPLETE_NUMBERS}
        if bags and is_numeric and self.takes_sparse:
            blocks = [sparse.csr_array(each[:, None]) for _, each in columns.values()]
            return _with_small_indices(sparse.hstack([*blocks, *(b.matrix for b in table.bags)]))
        frame = pd.DataFrame({name: each for name, (_, each) in columns.items()}, range(len(table)))
        for name, bag in bags.items():
            names = [f"{self._safe(name)}_{key:016x}" for key in bag.keys.tolist()]
            grams = pd.DataFrame.sparse.from_spmatrix(bag.matrix.astype(np.int8), columns=names)
            frame = pd.concat(
                [frame, grams if self.takes_sparse else grams.sparse.to_dense()], axis=1
            )
        if container == FRAME:
            return frame
        is_plain = all(dtype.kind in "biuf" for dtype in frame.dtypes)
        return frame.to_numpy(float if is_plain else object)

    def columns(self, table: TypedTable) -> dict[Any, tuple[int | None, Any]]:
        """Return under each name the place in the table that it shows as it is, and its values."""
        places, columns = {name: place for place, name in enumerate(table.names)}, dict[Any, Any]()
        for column in self.schema.columns:
            if (place := places.get(str(column.name))) is None:
                if self.form == NATURAL and column.kind not in {IGNORED, TEXT}:
                    columns[column.name] = None, np.full(len(table), np.nan)
                continue
            if self.form == NATURAL:
                columns[column.name] = place, self._natural(column, place, table)
                continue
            for turn, (suffix, values) in enumerate(self._numeric(column, place, table)):
                name = self._safe(f"{column.name}{suffix}")
                while name in columns:
                    name += "_"
                columns[name] = None if turn else place, values
        is_numbered = all(isinstance(name, int) for name in columns)
        for mean, title in titles_of_means(self.schema, self.header).items():
            key: Any = max(columns, default=-1) + 1 if is_numbered else self._safe(title)
            while key in columns:
                key += "_"
            columns[key] = places[mean.name], table.values[:, places[mean.name]]
        return columns

    def _safe(self, name: str) -> str:
        return name if self.form != CATEGORIES or self.is_for_catboost else _RESERVED.sub("_", name)

    def _natural(self, column: Column, place: int, table: TypedTable) -> Any:
        values, levels = table.values[:, place], table.spellings[place]
        if table.is_date[place]:
            dates = pd.DatetimeIndex(np.round(values * 1e6).astype("M8[us]"))
            return dates.tz_localize("UTC") if column.notation.is_zoned else dates
        if column.notation.answers:
            levels, values = (
                column.notation.answers,
                np.where(np.isin(values, (0, 1)), values, RARE + 0 * values),
            )
        if levels is None:
            is_flag = column.kind == BOOLEAN and np.isin(values, (0, 1)).all()
            return values.astype(bool) if is_flag else values
        names = [
            *levels,
            _unused("rare", levels),
            *[_unused("missing", levels)] * self.is_for_catboost,
        ]
        codes = np.where(values == RARE, len(levels), values)
        gap = len(levels) + 1 if self.is_for_catboost else -1
        return pd.Categorical.from_codes(np.nan_to_num(codes, nan=gap).astype(int), names)

    def _numeric(self, column: Column, place: int, table: TypedTable) -> list[tuple[str, Any]]:
        """Return the columns that stand for one, each with what to append to its name."""
        values, levels, marks = table.values[:, place], table.spellings[place], []
        if (levels is not None or column.notation.answers) and self.form == CATEGORIES:
            return [("", self._natural(column, place, table))]
        if levels is not None:
            names, codes = (*levels, _unused("rare", levels)), self.indicated[place]
            assert codes is not None
            return [(f"={names[code]}", 1.0 * (values == code)) for code in codes.tolist()]
        if self.fills is not None and self.has_gaps is not None:
            marks = [(" is missing", 1.0 * np.isnan(values))] * bool(self.has_gaps[place])
            values = np.where(np.isnan(values), self.fills[place], values)
        if not table.is_date[place]:
            return [("", values), *marks]
        weekday, hour, *_ = date_parts(values / DAY)
        return [("", values / DAY), (" weekday", weekday), (" hour", hour), *marks]

    def _matrix(self, table: TypedTable) -> Any:
        matrix = table.bags[0].matrix if table.bags else sparse.csr_array((len(table), 0))
        if self.schema.container == SPARSE:  # each column goes back to its own place
            places = table.bags[0].keys.astype(np.int64)[matrix.indices]
            shape = len(table), self.schema.n_first
            matrix = sparse.csr_array((matrix.data, places, matrix.indptr), shape=shape)
        return _with_small_indices(matrix) if self.takes_sparse else matrix.toarray()


def titles_of_means(schema: Schema, header: TypedTable) -> dict[MeanColumn, str]:
    """They come in the order of their columns, and name their output if there are several."""
    turns = {str(column.name): turn for turn, column in enumerate(schema.columns)}
    means = sorted(MeanColumn.among(header), key=lambda mean: (turns[mean.column], *mean[1:]))
    is_single, titles = len({mean.output for mean in means}) == 1, {}
    for mean in means:
        output = "" if is_single else f" of {mean.output.replace(MIXED_OUTPUT, 'mixture ')}"
        titles[mean] = f"{mean.column}{' recent' * mean.is_recent} mean{output}"
        while titles[mean] in turns:
            titles[mean] += "_"
    return titles


def header_of(table: TypedTable) -> TypedTable:
    bags = tuple(bag._replace(matrix=None) for bag in table.bags)
    return replace(table, values=np.empty((0, len(table.names))), bags=bags)


def _median(column: Array) -> float:
    values = column[~np.isnan(column)]
    return float(np.median(values)) if len(values) else 0.0


def _commonest(codes: Array) -> Array:
    met, counts = np.unique(codes[~np.isnan(codes)].astype(int), return_counts=True)
    return np.sort(met[np.argsort(-counts, kind="stable")[: _tuned.COLUMN_INDICATORS]])


def _commonest_ngrams(bag: Any) -> Any:
    counts = np.bincount(bag.matrix.indices, minlength=len(bag.keys))
    kept = np.sort(np.argsort(-counts, kind="stable")[: _tuned.FRAME_NGRAMS])
    return bag._replace(keys=bag.keys[kept], matrix=None)


def _unused(name: str, levels: Any) -> str:
    return _unused(name + "_", levels) if name in levels else name


def _with_small_indices(matrix: Any) -> Any:
    """Several of scikit-learn's estimators take only 32-bit indices."""
    matrix = sparse.csr_array(matrix)
    parts = matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sparse.csr_matrix(parts, shape=matrix.shape)


# Fitting the user's own estimator on stand-ins, and asking it.

_BOOSTING_LIBRARIES = {"lightgbm", "xgboost", "catboost"}
_TINY = np.finfo(float).tiny


def prepared(estimator: Any, is_classifier: bool, seed: int) -> Any:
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


def presentation_for(estimator: Any, schema: Schema, table: TypedTable) -> Presentation:
    """A Pipeline or the user's own class prepares columns itself. Others get what they can read."""
    parts = [] if estimator is None else _parts(estimator)
    predictors = [each for each in parts if hasattr(each, "predict") and len(_parts(each)) == 1]
    libraries = {_library(each) for each in parts}
    is_known = parts and libraries <= {"sklearn", *_BOOSTING_LIBRARIES}
    if not is_known or any(isinstance(each, Pipeline) for each in parts):
        return Presentation.of(schema, table, NATURAL)
    takes_sparse = all(_library(e) != "sklearn" or _tags(e).input_tags.sparse for e in predictors)
    if all(map(_reads_categories, predictors)):
        form = CATEGORIES
    else:
        form = NUMBERS if _tags(estimator).input_tags.allow_nan else COMPLETE_NUMBERS
    return Presentation.of(
        schema, table, form, is_for_catboost="catboost" in libraries, takes_sparse=takes_sparse
    )


@record("user_fit")
@dataclass(frozen=True, eq=False)
class UserFit:
    presentation: Presentation
    estimators: tuple[Any, ...]
    is_whole: bool
    """Whether one estimator has all of y. Otherwise each target or label has its own."""

    def predictions(self, table: TypedTable) -> Array:
        X = self.presentation(table)
        return np.column_stack([each.predict(X) for each in self.estimators])

    def contributions(self, table: TypedTable) -> Array | None:
        """Return LightGBM's own, if its trees' sum is the output. Otherwise there are none."""
        estimator, shown = self.estimators[0], self.presentation
        is_plain = getattr(estimator, "objective_", None) in {"regression", "binary"}
        if not (_library(estimator) == "lightgbm" and is_plain and self.is_whole) or table.bags:
            return None
        own = estimator.predict(shown(table), pred_contrib=True)[:, :-1]
        places = np.array(
            [place for place, _ in shown.columns(table.aligned(shown.header)).values()]
        )
        # A column that does not show a cell as it is follows the one that does.
        is_first = np.not_equal(places, None)  # type: ignore[call-overload]
        owners = places[is_first].astype(int)[np.cumsum(is_first) - 1]
        return (own @ (owners[:, None] == np.arange(len(table.names))))[:, None]

    def class_scores(self, table: TypedTable, *, as_logs: bool) -> Array:
        """Return its decisions or its log probabilities, in the order of its classes."""
        X, (estimator,) = self.presentation(table), self.estimators
        return _scores(estimator, X, as_logs)

    def label_scores(self, table: TypedTable, *, as_logs: bool) -> Array:
        """Return a score for each label, which is positive where it applies."""
        X, first = self.presentation(table), self.estimators[0]
        if not self.is_whole:
            pairs = [(each.classes_, _scores(each, X, as_logs)) for each in self.estimators]
        elif hasattr(first, "decision_function") and not as_logs:
            return first.decision_function(X)
        elif isinstance(chances := first.predict_proba(X), list):
            pairs = list(zip(first.classes_, map(_logs, chances), strict=True))
        else:
            return _logs(chances) - _logs(1 - chances)
        return np.column_stack([_margin(classes, scores) for classes, scores in pairs])


def fit_user_estimator(
    template: Any,
    schema: Schema,
    rows: Rows,
    y: Array,
    directions: Array,
    n_jobs: int | None,
    seed: int,
) -> UserFit:
    presentation = presentation_for(template, schema, rows.table)
    template = _constrained(deepcopy(template), presentation, rows.table, directions)
    if n_jobs is not None and template.get_params(deep=False).get("n_jobs", 0) is None:
        template.set_params(n_jobs=n_jobs)
    is_whole = y.ndim == 1 or (y.shape[1] > 1 and _takes_all_outputs(template))
    keyword, table = _weight_keyword(template), rows.table
    if keyword is None:
        taken = _resample(rows.weight, np.random.default_rng(seed))
        table, y = table.take(taken), y[taken]
    X, estimators = presentation(table), []
    options: dict[str, Any] = {} if keyword is None else {keyword: rows.weight}
    if _library(template) == "catboost" and not template.get_params().get("cat_features"):
        kinds = enumerate(getattr(X, "dtypes", ()))
        options["cat_features"] = [place for place, dtype in kinds if dtype == "category"]
    # A Pipeline takes its last step's weights by that step's name only while routing is off.
    with config_context(enable_metadata_routing=False):
        for column in [y.copy()] if is_whole else y.T.copy():
            # Most classifiers refuse a single class, for which there is only one answer.
            if rows.classes is not None and column.ndim == 1 and len(np.unique(column)) == 1:
                estimators.append(DummyClassifier().fit(X, column))
                continue
            estimators.append(deepcopy(template))
            try:
                estimators[-1].fit(X, column, **options)
            except Exception as error:
                error.add_note(
                    f"{type(template).__name__} raised this while it was fitted on the stand-ins. "
                    "The model is as it was before the call."
                )
                raise
    return UserFit(presentation, tuple(estimators), is_whole)


def _scores(estimator: Any, X: Any, as_logs: bool) -> Array:
    if hasattr(estimator, "decision_function") and not as_logs:
        scores = estimator.decision_function(X)
        return np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
    if hasattr(estimator, "predict_proba"):
        return _logs(estimator.predict_proba(X))
    return 1.0 * (np.reshape(estimator.predict(X), (-1, 1)) == estimator.classes_)


def _logs(chances: Array) -> Array:
    return np.log(np.maximum(np.asarray(chances, float), _TINY))


def _margin(classes: Array, scores: Array) -> Array:
    if len(classes) == 2:
        return scores[:, 1] - scores[:, 0]
    return np.full(len(scores), -np.log(_TINY) if classes[0] else np.log(_TINY))


def _resample(weight: Array, rng: np.random.Generator) -> Array:
    """Draw as many rows, by even steps along the summed weights. Equal ones give each row once."""
    steps = (np.arange(len(weight)) + rng.uniform(0.01, 0.99)) * weight.mean()
    return np.minimum(np.searchsorted(np.cumsum(weight), steps), len(weight) - 1)


def _weight_keyword(estimator: Any) -> str | None:
    if not isinstance(estimator, Pipeline):
        return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
    name, last = estimator.steps[-1]
    inner = _weight_keyword(last)
    return inner and f"{name}__{inner}"


def _constrained(estimator: Any, shown: Presentation, table: TypedTable, directions: Array) -> Any:
    if not directions.any():
        return estimator
    is_boosting = _library(estimator) in _BOOSTING_LIBRARIES
    name = "monotone_constraints" if is_boosting else "monotonic_cst"
    if not is_boosting and name not in estimator.get_params(deep=False):
        raise ValueError(
            f"monotonic_cst cannot be handed on, as {type(estimator).__name__} has no such "
            "setting. Use the default, boosting or a forest. In a Pipeline, set it on the last "
            "step, and give this model monotonic_cst=None."
        )
    row = table.take(np.arange(1))
    places = [place for place, _ in shown.columns(row.aligned(shown.header)).values()]
    given = [0 if place is None else int(directions[place]) for place in places]
    given += [0] * (shown(row).shape[1] - len(given))
    estimator.set_params(**{name: given if _library(estimator) == "lightgbm" else tuple(given)})
    return estimator


def _takes_all_outputs(estimator: Any) -> bool:
    tags = _tags(estimator)
    return (
        tags.classifier_tags.multi_label if tags.classifier_tags else tags.target_tags.multi_output
    )


def _reads_categories(estimator: Any) -> bool:
    is_by_type = estimator.get_params().get("categorical_features") == "from_dtype"
    takes_them = estimator.get_params().get("enable_categorical", True)
    return is_by_type or (_library(estimator) in _BOOSTING_LIBRARIES and takes_them)


def _parts(estimator: Any) -> list[Any]:
    values = estimator.get_params().values()
    return [estimator, *(v for v in values if hasattr(v, "fit") and hasattr(v, "get_params"))]


def _library(estimator: Any) -> str:
    libraries = [cls.__module__.partition(".")[0] for cls in type(estimator).__mro__]
    return next((each for each in libraries if each in _BOOSTING_LIBRARIES), libraries[0])


def _tags(estimator: Any) -> Tags:
    if hasattr(estimator, "__sklearn_tags__"):
        return get_tags(estimator)
    return Tags(estimator_type=None, target_tags=TargetTags(required=True))
