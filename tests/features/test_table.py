"""``TableFeatures``: how columns are read, and that nothing later disturbs an old row."""

import datetime as dt
import io
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from frames import pooled, quarter, year
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_cl import TableFeatures

X, _ = quarter(2, 40)


def small(**options):
    return TableFeatures(200, random_state=0, **options)


def features_of(*tables, **options):
    model = small(**options)
    for table in tables:
        model.partial_fit(table)
    return model.transform(tables[-1])


def assert_same(a, b):
    assert_allclose(a, b, atol=1e-6)


def test_each_kind_is_told():
    frame = X.assign(empty=None, code=X["floor"], day="2024-02-29", short="a b", skipped=[{}] * 40)
    options = {"categorical_columns": ["code"], "text_columns": "short"}
    assert small(ignore_columns=["skipped"], **options).fit(frame).column_kinds_ == {
        **dict.fromkeys(["area", "floor", "rating"], "number"),
        **dict.fromkeys(["town", "id", "agent", "code"], "category"),
        **dict.fromkeys(["sold", "day"], "date"),
        **dict.fromkeys(["note", "short"], "text"),
        "lift": "boolean",
        "empty": "empty",
        "skipped": "ignored",
    }


def test_old_rows_keep_their_features():
    model, seen = small(), []
    for frame, _ in year(30):
        seen.append(model.partial_fit(frame).transform(frame))
    assert_same(model.transform(pooled(year(30))[0]), np.vstack(seen))


@pytest.mark.parametrize("first", [0, 2], ids=["late", "early"])
def test_every_column_and_its_gap_move_the_features(first):
    model = small().fit(quarter(first)[0]).partial_fit(X)
    row = X.dropna()[:1]
    own = model.transform(row)
    for column in X.columns.drop("floor"):
        other = X[column].dropna().loc[lambda values: values != row[values.name].item()].iloc[0]
        moved, gap = (model.transform(row.assign(**{column: value})) for value in (other, None))
        for a, b in [(own, moved), (own, gap), (moved, gap)]:
            assert np.abs(a - b).max() > 0.05, column


def as_csv(frame):
    return io.StringIO(frame.to_csv(index=False))


RETYPED = {
    "reordered": lambda f: f[f.columns[::-1]],
    "objects": lambda f: f.astype(object),
    "nullable": lambda f: f.convert_dtypes(),
    "categoricals": lambda f: f.astype({"town": "category", "agent": "category"}),
    "floats": lambda f: f.astype({"floor": "float32", "lift": float}),
    "decimals": lambda f: f.assign(floor=f["floor"].map(Decimal)),
    "dates": lambda f: f.assign(sold=f["sold"].dt.date),
    "seconds": lambda f: f.astype({"sold": "M8[s]"}),
    "periods": lambda f: f.assign(sold=f["sold"].dt.to_period("D")),
    "padded": lambda f: f.assign(town=" " + f["town"] + " "),
    "pandas csv": lambda f: pd.read_csv(as_csv(f)),
    "all text": lambda f: pd.read_csv(as_csv(f), dtype=str, keep_default_na=False),
    "polars csv": lambda f: pl.read_csv(as_csv(f)),
    "polars dates": lambda f: pl.read_csv(as_csv(f), try_parse_dates=True),
}


@pytest.fixture(scope="module")
def first_and_features():
    first = quarter(1, 40)[0].assign(agent="north")
    return first, features_of(first, X)


@pytest.mark.parametrize("retype", RETYPED.values(), ids=RETYPED)
def test_types_and_order_do_not_matter(retype, first_and_features):
    first, expected = first_and_features
    assert_same(features_of(first, retype(X)), expected)
    assert_same(features_of(retype(first), X), expected)


def test_a_category_is_one_value_however_it_is_typed():
    model = small(categorical_columns=["shop"]).fit(pd.DataFrame({"shop": [10, 2**60]}))
    values = [10, 10.0, "10", "10.0", np.float32(10), 2**60, 2**60 + 1]
    rows = model.transform(pd.DataFrame({"shop": pd.Series(values, dtype=object)}))
    assert len(np.unique(rows[:5], axis=0)) == 1
    assert len(np.unique(rows, axis=0)) == 3


@pytest.mark.parametrize("dtype", [object, "category"])
def test_yes_and_no_are_truth_values_unless_among_other_words(dtype):
    words = X.assign(lift=X["lift"].map({True: "Yes", False: "no"}).astype(dtype))
    expected = features_of(X)
    for tables in [(words,), (X, words), (words, X)]:
        assert_same(features_of(*tables), expected)
    countries = pd.DataFrame({"country": ["NO", "NO", "NO", "SE"]}, dtype=dtype)
    assert small().fit(countries).column_kinds_ == {"country": "category"}


def test_a_number_with_its_unit_is_not_taken_for_a_word():
    with pytest.raises(ValueError, match=r"'area'.*several units: 'km' and none"):
        features_of(X, X.assign(area="12.3 km"))


def test_a_word_among_numbers_leaves_them_numbers():
    model = small().fit(pd.DataFrame({"flat": [1, 2, 7]}))
    mixed = pd.DataFrame({"flat": ["1", "7", "7B", "7C", None]})
    rows = model.partial_fit(mixed).transform(mixed)
    assert model.column_kinds_ == {"flat": "number"}
    assert_same(rows[:2], model.transform(pd.DataFrame({"flat": [1, 7]})))
    assert len(np.unique(rows, axis=0)) == 5


def test_an_impossible_day_among_dates_in_digits_leaves_the_other_rows_alone():
    model = small().fit(pd.DataFrame({"day": ["2025-01-31", "2025-02-27"]}))
    digits = pd.DataFrame({"day": [20250131, 20250227, 20250230]})
    assert_same(model.transform(digits)[:2], model.transform(digits[:2]))
    assert_same(model.transform(digits), model.transform(digits.astype(str)))


@pytest.mark.parametrize(("factor", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_units_do_not_matter(factor, shift):
    assert_allclose(
        features_of(X.assign(area=X["area"] * factor + shift)), features_of(X), atol=1e-4
    )


def test_arrays_are_tables_too():
    values = X[["floor", "rating"]].to_numpy()
    expected = features_of(values)
    for table in values.tolist(), sparse.csr_array(values), values.astype(object):
        assert_same(features_of(table), expected)
    assert small(categorical_columns=[-2]).fit(values).column_kinds_ == {0: "category", 1: "number"}


def test_time_zones_show_the_same_moments():
    zoned = X.assign(sold=X["sold"].dt.tz_localize("UTC"))
    tokyo = zoned.assign(sold=zoned["sold"].dt.tz_convert(dt.timezone(dt.timedelta(hours=9))))
    assert_same(features_of(zoned, tokyo), features_of(zoned))


def test_a_row_does_not_depend_on_its_neighbours():
    frame = quarter(3, 700)[0]
    model = small().fit(frame)
    assert_same(model.transform(frame[::-97]), model.transform(frame)[::-97])


def test_ids_cost_no_memory():
    sizes = [len(pickle.dumps(small().fit(quarter(2, n)[0]))) for n in (50, 5000)]
    assert sizes[0] == sizes[1]


def test_a_late_column_that_is_absent_is_missing():
    model = small().fit(quarter(0)[0]).partial_fit(X)
    assert_array_equal(*map(model.transform, [X.drop(columns="rating"), X.assign(rating=None)]))


def test_an_unknown_column_is_ignored_with_a_warning():
    model = small().fit(X)
    with pytest.warns(UserWarning, match=r"\['colour'\].*not been learned"):
        assert_array_equal(model.transform(X.assign(colour="red")), model.transform(X))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (X.rename(columns={"area": "Area"}), r"lacks the column 'area'.*'Area'.*missing values"),
        (X.assign(area=np.inf), "'area'.*infinity"),
        (X.assign(town=[["a"]] * 40), "'town'.*list.*ignore_columns"),
        (X.assign(extra=[{"a": 1}] * 40), "'extra'.*dict"),
        (X.assign(area=1j), "'area'.*complex"),
        (X.assign(town=b"a"), "'town'.*bytes"),
        (X.assign(sold=45000), "'sold'.*read as dates, but holds numbers"),
        (X.assign(sold="03/01/2024"), "'sold'.*order of day and month"),
        (X.assign(area="1,234"), "'area'.*thousands or decimals"),
        (X.assign(area=X["sold"]), "'area'.*read as numbers, but holds dates"),
        (X.assign(sold=X["sold"].dt.tz_localize("UTC")), "'sold'.*time zone"),
        (pd.concat([X, X["area"]], axis=1), "area"),
        (X[:0], "0 sample"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tables_are_named_and_change_nothing(bad, message):
    model = small().fit(X)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(bad)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("values", "message"),
    [(["01/02/2024", "03.04.2024"], "to_datetime"), (["1,5", "$1,200.50", "12 %"], "decimal")],
)
def test_ambiguous_spellings_are_refused(values, message):
    frame = pd.DataFrame({"when": values})
    with pytest.raises(ValueError, match=f"'when'.*{message}"):
        small().fit(frame)
    assert small(categorical_columns=["when"]).fit(frame).column_kinds_ == {"when": "category"}


def test_mistakes_in_the_lists_of_columns():
    with pytest.warns(UserWarning, match="'towm'.*Did you mean 'town'"):
        small(categorical_columns=["towm"]).fit(X)
    with pytest.raises(ValueError, match="'town' is listed as both"):
        small(text_columns=["town"], ignore_columns=["town"]).fit(X)
    with pytest.raises(ValueError, match="no column 99"):
        small(ignore_columns=[99]).fit(X)
    with pytest.raises(ValueError, match="ignore_columns was"):
        small().fit(X).set_params(ignore_columns=["id"]).partial_fit(X)


@pytest.mark.parametrize(
    "table", [sparse.csr_array((1000, 2**20)), np.zeros((2, 5001)), pd.DataFrame(np.eye(2, 5001))]
)
def test_too_wide_a_table_is_refused_before_any_work(table):
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"at most 5,000.*ContinualRidge"):
        small().fit(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize("n_components", [1, 2, 7, 33])
@pytest.mark.parametrize("columns", [["note"], ["area"], list(X.columns)])
def test_any_number_of_features(n_components, columns):
    model = TableFeatures(n_components).fit(X[columns]).partial_fit(X)
    assert model.transform(X).shape == (40, n_components)
    assert len(model.get_feature_names_out()) == n_components


@pytest.mark.parametrize(("shift", "is_additive"), [(0, True), (5, False)])
def test_a_column_that_repeats_the_clocks_day_does_not_interact(shift, is_additive):
    frame = X.assign(day=(X["sold"].dt.day + shift).mask(X.index == 3))
    model, row = small().fit(frame), frame.dropna()[:1]
    corners = [row.assign(day=day, rating=rating) for day in (10, 20) for rating in (-1, 1)]
    a, b, c, d = map(model.transform, corners)
    assert np.allclose(a - b, c - d) == is_additive
