"""Which kind of column some cells are, and their values once that is settled."""

import re
import warnings

import numpy as np

from .._utils.typing import Array
from ._cells import Cells
from ._ngrams import count_words

NUMBER, BOOLEAN, CATEGORY, DATE, TEXT = "number", "boolean", "category", "date", "text"
EMPTY, IGNORED = "empty", "ignored"

# Spellings that depend on the country, and so are not guessed at.
_LOCAL_SPELLINGS = {
    DATE: (
        re.compile(
            r"([0-9]{1,2}[/.-][0-9]{1,2}[/.-]|[0-9]{1,2}\.?[ -][^\W\d]{3,9}\.?[ -]"
            r"|[^\W\d]{3,9}\.? [0-9]{1,2}, )([0-9]{2}){1,2}([ ,].*)?"
        ),
        "dates that do not begin with the year. Convert it with pandas.to_datetime, giving the "
        "order of day and month",
    ),
    NUMBER: (
        re.compile(r"[-+]?[$€£]? ?[0-9]+([,. \xa0\u202f'][0-9]+)*([ \xa0]?[%$€£]| [^\W\d]{1,3})?"),
        "numbers with separators or units. Convert it, for example with read_csv's decimal and "
        "thousands",
    ),
}
# Only in a column of numbers or truth values, as elsewhere "NO" may be a country.
_ANSWERS = {"yes": 1.0, "no": 0.0}
_SAMPLE_LEVELS = 200
# Rules of thumb. A column is text if its cells have this many words on average, or the smaller
# number of words and this share of distinct values.
WORDS_OF_TEXT = 5
WORDS_OF_VARIED_TEXT = 2.5
DISTINCT_SHARE_OF_TEXT = 0.3


def kind_of(cells: Cells, weight: Array, name: str | int) -> str:
    """Go by what most cells hold. The others become words."""
    half = weight[cells.is_present].sum() / 2
    if not cells.is_categorical and weight[cells.is_number].sum() >= half:
        return BOOLEAN if cells.is_boolean else NUMBER
    if not cells.is_categorical and weight[cells.is_date].sum() >= half:
        return DATE
    codes, spellings = cells.spelled()
    if all(each.lower() in _ANSWERS for each in spellings):
        return BOOLEAN
    totals = np.bincount(codes[codes >= 0], weight[codes >= 0], len(spellings))
    for pattern, advice in () if cells.is_categorical else _LOCAL_SPELLINGS.values():
        if np.mean([bool(pattern.fullmatch(each)) for each in spellings[:_SAMPLE_LEVELS]]) > 0.5:
            warnings.warn(
                f"Column {name!r} of X is read as categories, but looks like {advice}. If they are "
                "categories, give it a categorical type, or list it in "
                "categorical_columns.",
                UserWarning,
                stacklevel=2,
            )
            return CATEGORY
    n_words = np.average(list(map(count_words, spellings)), weights=totals)
    is_varied = len(spellings) > DISTINCT_SHARE_OF_TEXT * totals.sum()
    least = WORDS_OF_VARIED_TEXT if is_varied else WORDS_OF_TEXT
    return TEXT if n_words >= least and not cells.is_categorical else CATEGORY


def values_of(cells: Cells, name: str | int, kind: str, is_zoned: bool) -> Array:
    """Return numbers, or dates as seconds since 1970, with NaN for gaps and for other words."""
    is_date = kind == DATE
    if (cells.is_number if is_date else cells.is_date).any():
        then, now = ("dates", "numbers") if is_date else ("numbers", "dates")
        raise ValueError(
            f"Column {name!r} of X is read as {then}, but holds {now}. Convert them, or "
            "fit anew with the column as categories: give it a categorical type, or list it in "
            "categorical_columns."
        )
    if is_date and cells.zones - {is_zoned}:
        raise ValueError(
            f"Column {name!r} of X has had dates both with and without a time zone, "
            "which cannot be compared. Give all of them a zone, with dt.tz_localize, or none."
        )
    values = cells.moments if is_date and cells.moments is not None else cells.numbers
    if (is_word := cells.is_present & np.isnan(values)).any():
        codes, spellings = cells.spelled()
        pattern, advice = _LOCAL_SPELLINGS[DATE if is_date else NUMBER]
        for word in (spellings[code] for code in np.unique(codes[is_word])):
            if pattern.fullmatch(word):
                raise ValueError(f"Column {name!r} of X holds {word!r}, so it has {advice}.")
        if not is_date:
            answers = np.array([_ANSWERS.get(each.lower(), np.nan) for each in spellings])
            values = np.where(is_word, answers[codes], values)
    return values
