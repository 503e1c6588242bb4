"""However a frame is spelled or typed, it gives the clean frame's result or names the column."""

import datetime as dt
import io
import unicodedata

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import sklearn_cl as cl
from sklearn_cl._core import spelling
from sklearn_cl._core.hashing import hash_values
from sklearn_cl.reading import Column, Learning, read_column

pytestmark = pytest.mark.usefixtures("brief_training")

MODELS = [
    cl.ContinualRegressor(LinearRegression(), random_state=0),
    cl.ContinualRidge(features=cl.TableFeatures(120), random_state=0),
    cl.ContinualMLPRegressor(hidden_layer_sizes=16, max_epochs=30, device="cpu", random_state=0),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=["stand-ins", "ridge", "net"])


def sales(month, n_rows=60):
    rng = np.random.default_rng(month)
    X = pd.DataFrame(
        {
            "town": rng.choice(["Köln", "New York", "Rye", None], n_rows),
            "amount": pd.Series(rng.uniform(-900, 3000, n_rows).round(2)).mask(lambda s: s < -600),
            "member": rng.random(n_rows) < 0.5,
            "date": pd.Timestamp(2025, month, 1)
            + pd.to_timedelta(rng.integers(0, 28, n_rows), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 600, n_rows), "min"),
        }
    )
    return X, X["amount"].fillna(0) / 1000 + X["member"] + (X["town"] == "Köln")


def written(function, gap=None):
    return lambda values: (
        values.map(function, na_action="ignore").astype(object).where(values.notna(), gap)
    )


def swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y%m%d"]
DATE_FORMATS += ["%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y %H:%M:%S", "%m/%d/%Y %I:%M %p"]
SPELLINGS = {
    "town": [
        written(str.upper),
        written(str.lower, "-"),
        written(lambda text: f" {text.replace(' ', chr(0xA0))}  ", ""),
        written(lambda text: unicodedata.normalize("NFD", text), "NULL"),
        lambda values: values.astype("category"),
    ],
    "amount": [
        written(str, "?"),
        written("{:,.2f}".format, "n/a"),
        written("${:,.2f}".format, "—"),
        written(lambda v: f"({-v:,.2f})" if v < 0 else f"{v:+}"),
        written(lambda v: swapped(f"{v:,.2f} €")),
        written(lambda v: f"{v:,.2f}".replace(",", " ").replace("-", "−")),
        lambda values: values.astype("Float64"),
    ],
    "member": [
        *(written({False: no, True: yes}.get) for no, yes in ["NY", "ft", "01", ("No", "YES")]),
        written(lambda v: str(v).upper()),
        lambda values: values.astype(float),
    ],
    "date": [
        *(written(lambda v, each=each: v.strftime(each)) for each in DATE_FORMATS),
        written(lambda v: f"{v.year}-{v.month}-{v.day}"),
        written(lambda v: v.date()),
    ],
    "wait": [
        written(str),
        written(lambda v: str(v.to_pytimedelta())),
        written(lambda v: v.isoformat()),
        written(lambda v: (dt.datetime(2000, 1, 1) + v).strftime("%H:%M")),
        written(lambda v: (dt.datetime(2000, 1, 1) + v).strftime("%I:%M %p")),
        written(lambda v: (dt.datetime(2000, 1, 1) + v).time()),
    ],
}


@pytest.fixture(scope="module")
def respelled_streams():
    """Streams of three frames. Each spelling of each column comes in each call, beside others."""
    rng, frames = np.random.default_rng(0), [sales(month)[0] for month in (1, 2, 3)]
    streams = [[X.copy() for X in frames] for _ in range(1 + max(map(len, SPELLINGS.values())))]
    for name, changes in SPELLINGS.items():
        for call, X in enumerate(frames):
            columns = [X[name], *(change(X[name]) for change in changes)]
            for stream, turn in zip(streams, rng.permutation(len(streams)), strict=True):
                stream[call][name] = columns[turn % len(columns)]
    return [[first, *(X[rng.permutation(X.columns)] for X in later)] for first, *later in streams]


def briefly(model):
    """Return a clone for tests that compare two fits, where a net need not learn well."""
    return clone(model).set_params(**{"max_epochs": 3} if hasattr(model, "max_epochs") else {})


@each_model
def test_respelled_frames_give_the_clean_result_or_name_the_column(model, respelled_streams):
    (first, y_first), (second, y_second), (asked, _) = map(sales, (1, 2, 3))

    def predictions(first, second, asked):
        fitted = briefly(model).partial_fit(first, y_first, 1).partial_fit(second, y_second, 2)
        return fitted.predict(asked)

    expected, errors = predictions(first, second, asked), []
    for stream in respelled_streams:
        try:
            found = predictions(*stream)
        except ValueError as error:
            errors.append(str(error))
        else:
            assert_allclose(found, expected, atol=1e-4)
    assert len(errors) < len(respelled_streams) / 3
    assert all(error.startswith(("Column 'date'", "Column 'amount'")) for error in errors)


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_read_in_a_later_call(name):
    features, X = cl.TableFeatures(60, random_state=0).fit(sales(1)[0]), sales(2)[0]
    expected = features.transform(X)
    for number, change in enumerate(SPELLINGS[name]):
        found = features.transform(X.assign(**{name: change(X[name])}))
        assert_allclose(found, expected, atol=1e-6, err_msg=f"Spelling {number}")


def read(*calls):
    column = Column("x")
    for values in calls:
        reading = read_column(column, np.array(values, object), Learning(np.ones(len(values))))
        column = Column("x", reading.kind, notation=reading.notation)
    return reading


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([["1.234,5"], ["1.234"]], [1234]),
        ([["1,234.5"], ["1,234"]], [1234]),
        ([["$1,234", "$12"]], [1234, 12]),
        ([["12 kg", "0.5kg", "13 KG"]], [12, 0.5, 13]),
        ([["１２．５", "3"]], [12.5, 3]),
        ([["12%", "-3.5 %"]], [12, -3.5]),
        ([["0.1234567890123456789"]], [0.1234567890123456789]),
        ([["13/01/1970"], ["02/01/1970"]], [86_400]),
        ([["1970-01-01 01:00:00 UTC", "1970-01-01T02:00+01:00"]], [3600, 3600]),
        ([["1970-01-02", "1970-02-30", "9999-12-31"]], [86_400, np.nan, 253_402_214_400]),
        ([["1h 30min", "2 days"]], [5400, 172_800]),
        ([["PT0.5H", "P1,5D", "P1W", "-PT1M30S", "P1DT2H"]], [1800, 129_600, 604_800, -90, 93_600]),
        ([["Jan 01 1970 03:00:00 GMT+0200", "1970-01-01 00:00 UTC-5"]], [3600, 18_000]),
        ([["Thu Jan 01 1970 06:30:00 GMT+0530 (India Standard Time)"]], [3600]),
        ([["02-Jan-70", "1 January 00", "02Jan70"]], [86_400, 946_684_800, 86_400]),
    ],
)
def test_the_one_reading_that_fits_is_taken_and_remembered(calls, expected):
    assert_array_equal(read(*calls).values, expected)


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([["01/02/2025", "03/04/2025"]], "dayfirst=True"),
        ([["13/02/2025", "02/13/2025"]], "other order"),
        ([["13/02/2025"], ["02/13/2025"]], "other order"),
        ([["25-01-14", "25-01-15"]], "first or last"),
        ([["25-Mar-55"]], "1955 or 2055"),
        ([["25/03/62", "26/03/82"]], "1962 or 2062"),
        ([["P1M", "P2D"]], "no fixed length"),
        ([["5. März 2025"]], "does not know"),
        ([["2025-01-05 10:00 EST"]], "does not know"),
        ([["1.234", "12.500"]], "to_numeric"),
        ([["1,5", "2.5"]], "marks differ"),
        ([["$5"], ["€5"]], "several units"),
        ([[0.12], ["12%"]], "several units"),
        ([[f"{n}{'kg' if n % 2 else 'lb'}" for n in range(1, 50)]], "several units"),
        ([[1, 2], ["red", "blue", "3"]], "most of its cells are words"),
        ([["1", "2", "inf"]], "infinity"),
        ([["a", "b"], [2.0**60]], "Int64"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_remedy(calls, message):
    with pytest.raises(ValueError, match=f"Column 'x'.*{message}"):
        read(*calls)


@pytest.mark.parametrize(
    "values",
    [
        ["1st", "2nd", "3rd"],
        ["12A", "14F", "3C"],
        ["4wd", "4wd", "fwd"],
        ["18-25", "26-35"],
        ["6 months", "2 years", "1 year"],
        ["10.0.0.1", "192.168.1.20"],
        ["1.2.10", "2.0.11"],
        ["N", "N"],
        ["yes", "no", "maybe"],
        ["May", "June"],
        ["mA", "MA"],
        ["mWh", "MWh"],
    ],
    ids=str,
)
def test_codes_stay_categories(values):
    reading = read(values)
    assert (reading.kind, len(reading.words.keys)) == ("category", len(set(values)))


@each_model
@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["1.1", "1.10", "007", "7", "NA", None] * 40),
        pd.Categorical(["Polish", "polish", "POLISH", "-", "a", "b"] * 40),
        pd.Categorical([2**60 + n for n in range(6)] * 40),
        pd.cut(np.arange(240) % 6 + 1, range(7)),
    ],
    ids=["codes", "case", "long", "intervals"],
)
def test_declared_categories_stay_apart_also_beside_a_gap(model, values):
    X, y = pd.DataFrame({"code": values}), np.arange(240) % 6
    model = clone(model).fit(X, y)
    assert model.score(X, y) > 0.95
    assert_allclose(model.predict(X.reindex(range(241)))[:240], model.predict(X), atol=1e-6)
    assert_allclose(model.predict(X.astype(object)), model.predict(X), atol=1e-6)


@each_model
def test_other_containers_are_read_as_the_frame_is(model):
    (X, y), asked = sales(1), sales(2)[0].drop(columns="wait")
    X = X.drop(columns="wait").astype({"town": "category"})
    fitted = briefly(model).fit(X, y)
    expected = fitted.predict(asked)
    records = [{k: v for k, v in row.items() if v == v} for row in X.to_dict("records")]
    parts = [X[:30].astype({"town": object}).astype({"town": "category"}), X[30:]]
    csv = pl.read_csv(io.StringIO(X.to_csv(index=False)))
    for table in records, csv, dd.concat([dd.from_pandas(part, 1) for part in parts]):
        assert_allclose(briefly(model).fit(table, y).predict(asked), expected, atol=1e-4)
    assert_allclose(
        fitted.predict([{"member": True}]),
        fitted.predict(X.assign(town=None, amount=None, date=None, member=True)[:1]),
    )


def test_a_net_takes_pivoted_columns(rng):
    X = pd.DataFrame(
        rng.normal(size=(60, 4)), columns=pd.MultiIndex.from_product([["in", "out"], [1, 2]])
    )
    assert clone(MODELS[2]).fit(X, X.iloc[:, 0]).score(X, X.iloc[:, 0]) > 0.8


def test_stand_ins_show_a_category_as_it_was_first_written():
    X, y = (pd.concat([pd.DataFrame(each)] * 4).squeeze() for each in sales(1))
    model = clone(MODELS[0]).partial_fit(X, y, 1)
    model.partial_fit(X.assign(town=X["town"].str.upper()), y, 2).set_params(estimator=None).refit()
    assert set(model.stand_ins().X["town"].dropna()) == {"Köln", "New York", "Rye"}


@pytest.mark.parametrize("make", [cl.ContinualClassifier, cl.ContinualRidgeClassifier])
def test_a_respelled_label_is_the_known_one(make):
    X, y = np.arange(12.0)[:, None], np.repeat(["high", "Très bas"], 6)
    model = make(random_state=0).partial_fit(X, ["high ", *y[1:]], 0)
    respelled = np.repeat(["HIGH", unicodedata.normalize("NFD", "très  bas")], 6)
    assert model.partial_fit(X, respelled, 1).classes_.tolist() == ["Très bas", "high"]
    assert model.score(X, respelled) == model.score(X, y) > 0.8
    for labels in pd.Series(["Polish", "polish"] * 6, dtype="category"), ["a", "A"] * 6:
        assert len(make().fit(X, labels).classes_) == 2
    with pytest.raises(ValueError, match="1 blank labels"):
        model.partial_fit(X, [" ", *y[1:]])


def test_arrow_columns_serve_as_y():
    table = pytest.importorskip("pyarrow").table({"x": np.arange(60.0), "y": np.arange(60) // 30})
    for make in cl.ContinualRidgeClassifier, cl.ContinualRidge:
        assert (
            make().fit(table.select(["x"]), table["y"]).score(table.select(["x"]), table["y"]) > 0.7
        )


@each_model
def test_a_target_of_durations_is_refused(model):
    X = sales(1)[0]
    with pytest.raises(ValueError, match="total_seconds"):
        clone(model).fit(X[["amount"]], X["wait"])


def test_what_stored_models_rest_on_does_not_follow_python_or_numpy(monkeypatch):
    assert hash_values(np.array([[1.0, 2.0]]), salt=1).tolist() == [15339491119826206720]
    # Unicode 15 has made this a letter that NFKC turns into a Cyrillic one.
    normalize = unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda f, t: normalize(f, t.replace("\U0001e030", "а"))
    )
    assert spelling.words_of("ﬁn\U0001e030Été, 😀") == ["fin", "été", "😀"]
    assert spelling.folded("\U0001e030") == "\U0001e030"


def test_a_label_with_a_capital_in_its_middle_stays_apart_from_a_later_one():
    model = cl.ContinualRidgeClassifier().partial_fit([[0], [1]], ["mWh", "Fraud"], 0)
    model.partial_fit([[2], [1]], ["MWh", "fRAUD"], 1)
    assert model.classes_.tolist() == ["Fraud", "MWh", "mWh"]
