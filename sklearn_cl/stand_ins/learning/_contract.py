"""What the user's estimator takes, found out from its tags and a few named cases.

With ``_positions.py``, this is all that knows how libraries differ. It looks inside pipelines,
searches and other wrappers, and imports none of the optional libraries.
"""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from inspect import signature
from typing import Any, NamedTuple

from sklearn.base import OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Tags, TargetTags, get_tags
from sklearn.utils.validation import has_fit_parameter

from ..._core.checks import has_learned
from ..._typing import Array
from ...reading import Schema, TypedTable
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


def library_of(estimator: Any) -> str:
    libraries = [cls.__module__.partition(".")[0] for cls in type(estimator).__mro__]
    return next((each for each in libraries if each in BOOSTING), libraries[0])


class Leaf(NamedTuple):
    """An estimator that predicts and wraps no other."""

    estimator: Any
    steps: tuple[Any, ...]
    """The steps of pipelines, and the wrappers that read X, which the rows pass on their way."""
    gets_own_labels: bool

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
    if isinstance(estimator, Pipeline):
        *head, last = (step for _, step in estimator.steps)
        return leaves_of(last, (*steps, *_flattened(head)), keeps_y)
    if not (wrapped := _wrapped(estimator)):
        return [Leaf(estimator, steps, keeps_y)]
    passes_all = bool(_PASSES_ALL.search(name := type(estimator).__name__))
    steps = steps if passes_all or _PASSES_X.match(name) else (*steps, estimator)
    return [leaf for each in wrapped for leaf in leaves_of(each, steps, keeps_y and passes_all)]


def _flattened(steps: list[Any]) -> Iterator[Any]:
    for step in steps:
        if isinstance(step, Pipeline):
            yield from _flattened([each for _, each in step.steps])
        elif _is_estimator(step):
            yield step


def _wrapped(estimator: Any) -> list[Any]:
    """Return the predictors among its own parameters, and those that a search may swap in."""
    # The last estimator of a stack reads the others' predictions, and not X.
    params = estimator.get_params(deep=False) | {"final_estimator": None}
    return [each for each in _among(params) if hasattr(each, "predict")]


def _among(value: Any) -> Iterator[Any]:
    if _is_estimator(value):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _among(each)


def parts_of(estimator: Any) -> Iterator[Any]:
    yield estimator
    for each in _among(estimator.get_params(deep=False)):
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
    keywords = {weight_keyword(each) for each in _wrapped(estimator)}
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
