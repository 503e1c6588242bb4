"""How one column is read: its kind, its units, and the inputs that it gives."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from .._storage import record
from .._utils.typing import Array
from . import _tuned
from ._cells import Cells
from ._dates import CALENDAR_PARTS, CLOCK_PARTS, YEAR, calendar_values, clock_values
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


class Levels(NamedTuple):
    """The cells that hold a word: ``codes`` are places in ``spellings``, or -1."""

    codes: Array
    spellings: list[str]


class Inputs(NamedTuple):
    """What a column gives. All of it is zero or absent on the rows from before it came."""

    numbers: Array
    """Standardised, with a column for each of its ``parts``, and NaN where there is none."""
    words: Levels | None
    is_marked: Array
    """Where it has a gap, or, if it came late, where it has none."""


@record("table_column")
@dataclass(frozen=True, eq=False)
class Column:
    name: str | int
    kind: str = EMPTY
    is_required: bool = False
    """Whether the first call had it."""
    is_late: bool = True
    """Whether the first call had no value of it."""
    is_zoned: bool = False
    is_clock: bool = False
    """Whether its first dates lay close together, as if they told when the rows were made."""
    repeats_clock: bool = False
    """Whether it is the clock's day of the month, and so could single out each day's luck too."""
    centre: float | None = None
    spread: float = 0.0
    """0 until a value differs from the centre."""
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """The range that each part has covered, standardised."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of its numeric inputs."""
        if self.kind == DATE:
            return (*(CLOCK_PARTS if self.is_clock else ("value",)), *CALENDAR_PARTS)
        if self.repeats_clock:
            return ("day number",)
        return ("value",) * (self.kind in {NUMBER, BOOLEAN})

    @property
    def lacks_units(self) -> bool:
        """Whether it has been empty or one number, so that no value of it can show yet."""
        return self.kind == EMPTY or (self.kind in {NUMBER, BOOLEAN} and not self.spread)

    def following(self, cells: Cells, weight: Array, kind: str | None, *, is_first: bool) -> Self:
        """Fix whatever these cells are the first to show. ``kind`` is the user's choice."""
        if self.kind == EMPTY and cells.is_present.any():
            kind = kind or _kind_of(cells, weight, self.name)
            self = replace(self, kind=kind, is_late=not is_first, is_zoned=any(cells.zones))
        if not self.parts:
            return self
        values = self._values(cells)
        there = ~np.isnan(values)
        if not there.any():
            return self
        if not self.spread:
            self = self._with_units(values[there], weight[there])
        if self.kind == DATE and not self.low:
            self = replace(self, is_clock=self.spread < _tuned.CLOCK_YEARS * YEAR)
        numbers = self._standardised(values[there])
        low, high = numbers.min(axis=0), numbers.max(axis=0)
        if self.low:
            low, high = np.minimum(low, self.low), np.maximum(high, self.high)
        return replace(self, low=tuple(low.tolist()), high=tuple(high.tolist()))

    def inputs(self, cells: Cells) -> Inputs:
        present = cells.is_present
        is_marked = present if self.is_late else ~present
        if not self.parts:
            return Inputs(np.empty((len(present), 0)), Levels(*cells.spelled()), is_marked)
        values, words = self._values(cells), None
        if (is_word := present & np.isnan(values)).any():
            codes, spellings = cells.spelled()
            words = Levels(np.where(is_word, codes, -1), spellings)
        return Inputs(self._standardised(values), words, is_marked)

    def _values(self, cells: Cells) -> Array:
        is_date = self.kind == DATE
        if (cells.is_number if is_date else cells.is_date).any():
            then, now = ("dates", "numbers") if is_date else ("numbers", "dates")
            raise ValueError(
                f"Column {self.name!r} of X is read as {then}, but holds {now}. Convert them, or "
                "fit anew with the column as categories: give it a categorical type, or list it in "
                "TableFeatures(categorical_columns=...)."
            )
        if is_date and cells.zones - {self.is_zoned}:
            raise ValueError(
                f"Column {self.name!r} of X has had dates both with and without a time zone, "
                "which cannot be compared. Give all of them a zone, with dt.tz_localize, or none."
            )
        values = cells.moments if is_date and cells.moments is not None else cells.numbers
        if (is_word := cells.is_present & np.isnan(values)).any():
            codes, spellings = cells.spelled()
            pattern, advice = _LOCAL_SPELLINGS[DATE if is_date else NUMBER]
            for word in (spellings[code] for code in np.unique(codes[is_word])):
                if pattern.fullmatch(word):
                    raise ValueError(
                        f"Column {self.name!r} of X holds {word!r}, so it has {advice}."
                    )
            if not is_date:
                answers = np.array([_ANSWERS.get(each.lower(), np.nan) for each in spellings])
                values = np.where(is_word, answers[codes], values)
        return values

    def _with_units(self, values: Array, weight: Array) -> Self:
        size = np.abs(values).max() or 1.0  # so that no sum or square overflows
        centre = self.centre
        if centre is None:
            is_constant = values.min() == values.max()
            centre = values[0] if is_constant else size * np.average(values / size, weights=weight)
        size = max(size, abs(centre))
        spread = size * np.sqrt(np.average((values / size - centre / size) ** 2, weights=weight))
        return replace(self, centre=float(centre), spread=float(spread))

    def _standardised(self, values: Array) -> Array:
        if self.spread and self.centre is not None:
            with np.errstate(over="ignore"):
                scaled = np.clip((values - self.centre) / self.spread, -1e100, 1e100)
        else:
            scaled = values * 0
        if self.kind != DATE:
            return scaled[:, None]
        slow = clock_values(values, self.centre or 0) if self.is_clock else [scaled]
        return np.column_stack([*slow, *calendar_values(values)])


def _kind_of(cells: Cells, weight: Array, name: str | int) -> str:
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
                "TableFeatures(categorical_columns=...).",
                UserWarning,
                stacklevel=2,
            )
            return CATEGORY
    n_words = np.average(list(map(count_words, spellings)), weights=totals)
    is_varied = len(spellings) > _tuned.DISTINCT_SHARE_OF_TEXT * totals.sum()
    least = _tuned.WORDS_OF_VARIED_TEXT if is_varied else _tuned.WORDS_OF_TEXT
    return TEXT if n_words >= least and not cells.is_categorical else CATEGORY
