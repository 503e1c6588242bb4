"""Reading one column: which kind it is, how it writes its values, and what its cells hold.

Stand-ins, table features and nets all read their columns with ``read_column``.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.hashing import key_of
from .._core.spelling import FLAGS, SHORT_FLAGS, are_codes, canonical, folded, tidied
from .._core.tables import MAX_EXACT_INTEGER
from .._storage import record
from .._typing import Array
from ._cells import (
    FLAG,
    MOMENT,
    NUMERAL,
    STRING,
    TIME,
    ZONED_MOMENT,
    Cell,
    Cells,
    cell_of,
    cells_of,
    refuse_infinity,
)
from ._ids import has_many_values, look_like_ids
from ._parsing import Amount, forms_of, is_currency, parse_dates, parse_numbers, parse_times
from ._typed import count_words

NUMBER, BOOLEAN, CATEGORY, DATE, TEXT = "number", "boolean", "category", "date", "text"
ID, EMPTY, IGNORED = "id", "empty", "ignored"

# What one CSV reader takes for a gap, another leaves as text.
_GAPS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None"}
_GAPS_AND_DASHES = _GAPS | {"-", "--", "–", "—"}
# Among numbers and dates these mean nothing else, in any case.
_GAPS_AMONG_VALUES = {"?", ".", "n.a.", *(each.lower() for each in _GAPS_AND_DASHES)}
# East Asian keyboards type digits and signs at full width.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
# Rules of thumb. A column is text if its cells have this many words on average, or the smaller
# number of words and this share of distinct values.
WORDS_OF_TEXT = 5
WORDS_OF_VARIED_TEXT = 2.5
DISTINCT_SHARE_OF_TEXT = 0.3
# A rule of thumb: so few values, such as "6 months", "2 years" and "none", are categories.
_FEW_VALUES = 20
# Too long to be a code or a truth value, and with nothing else to fold or to spell another way.
_PLAIN = re.compile(r"[A-Za-z][!-~]{5,}|[1-9][0-9]{5,99}")


@record("notation")
@dataclass(frozen=True)
class Notation:
    """How a column writes its values, as far as its cells have shown that."""

    is_zoned: bool | None = None
    is_day_first: bool | None = None
    decimal_mark: str | None = None
    unit: str | None = None
    answers: tuple[str, str] | None = None
    """How a boolean column spells no and yes, if it does so in words."""
    apart: tuple[str, ...] = ()
    """Categories that would be taken for another one, or for a gap, and are not."""
    is_verbatim: bool = False
    """Whether case and dashes count, as they did when a model of format 2 learned the column."""

    def joined(self, other: "Notation") -> "Notation":
        """What two sites write in different ways has to be shown anew."""
        return replace(
            self,
            is_day_first=self.is_day_first if self.is_day_first == other.is_day_first else None,
            decimal_mark=self.decimal_mark if self.decimal_mark == other.decimal_mark else None,
            apart=tuple(sorted({*self.apart, *other.apart})),
        )


@record("schema_column")
@dataclass(frozen=True)
class Column:
    """What has been learned of how to read one column."""

    name: str | int
    kind: str = EMPTY
    is_required: bool = False
    """Whether the first call had it."""
    notation: Notation = field(default_factory=Notation)

    @property
    def key(self) -> str:
        """Columns are matched by this, so that the names 0 and "0" are one."""
        return str(self.name)

    def as_id(self) -> Self:
        """Drop the spellings that its notation keeps apart, since those are names too."""
        return replace(self, kind=ID, notation=Notation(is_verbatim=self.notation.is_verbatim))


class Words(NamedTuple):
    """The cells of a column that hold a category, a text, or a stray word among numbers."""

    codes: Array
    """For each row, a place in the two lists, or -1."""
    keys: list[str]
    """One for each value, whichever way it is spelled. As they are read, they ascend."""
    spellings: list[str]

    @property
    def hashes(self) -> Array:
        return np.array(list(map(key_of, self.keys)), np.uint64)

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.keys))


class Reading(NamedTuple):
    """A column's typed cells, and its kind and notation once it has had those."""

    kind: str
    notation: Notation
    is_present: Array
    values: Array | None
    """Numbers, or dates as seconds since 1970, with NaN for gaps and for stray words."""
    words: Words | None


class Learning(NamedTuple):
    """How to read rows that are being learned, and so may settle a column's kind and notation."""

    weight: Array
    """Of each row."""
    least_rows: int = 1
    """The rows that a category must have for its spelling to be kept apart from a like one."""
    finds_ids: bool = False
    """Whether a column may turn out to hold ids, at once or after it has held categories."""
    chosen: str | None = None
    """The kind that the user wants."""


def read_column(column: Column, values: Any, learning: Learning | None = None) -> Reading:
    """Turn a narwhals series, a 1-D array or a sparse column into floats or codes, by its kind.

    Without ``learning`` the rows are only to be predicted, and the column's kind stays as it is.
    """
    name, kind, notation = column.name, column.kind, column.notation
    cells, is_first = cells_of(values, name), kind == EMPTY

    # The first cells that a column has settle its kind. Categories may yet turn out to be ids.
    if learning is not None:
        if is_first:
            kind = _infer_kind(cells, learning)
        if kind == CATEGORY and learning.finds_ids:
            filled = cells.without(_GAPS_AND_DASHES)
            kind = ID if has_many_values(filled) or look_like_ids(filled) else kind
        if kind == CATEGORY and not notation.is_verbatim:
            notation = _with_rivals_apart(cells, notation, learning.least_rows, is_first)

    # Categories, ids and texts get a code for each distinct value.
    if kind in {CATEGORY, ID, TEXT}:
        gaps = _GAPS if notation.is_verbatim else _GAPS_AND_DASHES - set(notation.apart)
        words = _read_words(cells.without(gaps), notation, kind)
        return Reading(kind, notation, words.codes >= 0, None, words)

    # Numbers, booleans and dates become floats. Their strings may show more of the notation.
    cells = cells.without(_GAPS) if notation.is_verbatim else _tidied_for_parsing(cells)
    if kind in {EMPTY, IGNORED} or not cells.is_present.any():
        nothing = np.full(len(cells.values), np.nan)
        return Reading(kind, notation, np.zeros(len(nothing), bool), nothing, None)
    if kind == DATE:
        numbers, notation = _read_dates(cells, notation)
    else:
        numbers, notation = _read_numbers(cells, notation, kind, is_first)

    # A cell that does not parse is a stray word. If most are, the kind is wrong.
    is_stray, strays = cells.is_present & np.isnan(numbers), None
    if is_stray.any():
        only_strays = np.where(is_stray, cells.values, -1 if cells.form is None else np.nan)
        strays = _read_words(replace(cells, values=only_strays), notation, kind)
        weight = learning.weight if learning else np.ones(len(is_stray))
        if 2 * weight[is_stray].sum() > weight[cells.is_present].sum():
            raise ValueError(
                f"Column {name!r} of X is read as {kind}, but now most of its cells are words, "
                f"such as {strays.spellings[0]!r}. Convert them, or fit anew with the column as "
                "categories: give it a categorical type, or list it in categorical_columns."
            )
    return Reading(kind, notation, cells.is_present, numbers, strays)


def plain_numbers_of(values: Any, name: Any, *, is_first: bool) -> Array | None:
    """Return a column in its own type if it has nothing but numbers, with no notation to learn."""
    cells = cells_of(values, name)
    if cells.form in {NUMERAL, FLAG} or (cells.form == TIME and not is_first):
        return cells.values if cells.is_present.all() else None
    if cells.form is not None or (cells.declared is not None and is_first):
        return None
    if not set(_forms(cells.objects)) <= {NUMERAL, FLAG} or not cells.is_present.all():
        return None
    numbers, notation = _read_numbers(cells, Notation(), NUMBER, is_first)
    return None if notation.unit or notation.decimal_mark == "," else numbers


def _tidied_for_parsing(cells: Cells) -> Cells:
    """Narrow full-width signs, and turn all that marks a gap among numbers into one."""
    if not all(value.isascii() for form, value in cells.objects if form == STRING):
        narrow = (Cell(f, v.translate(_FULL_WIDTH) if f == STRING else v) for f, v in cells.objects)
        cells = replace(cells, objects=list(narrow))
    return cells.without(_GAPS_AMONG_VALUES, in_any_case=True)


def _infer_kind(cells: Cells, learning: Learning) -> str:
    """Tell a column's kind from the first cells that it has."""
    # The user's choice, the look of ids and the column's own type come first.
    is_declared, filled = cells.declared is not None, cells.without(_GAPS_AND_DASHES)
    if not (cells if is_declared else filled).is_present.any():
        return EMPTY
    if learning.chosen is not None:
        return learning.chosen
    if learning.finds_ids and look_like_ids(filled):
        return ID
    if cells.form is not None:
        return {FLAG: BOOLEAN, MOMENT: DATE, ZONED_MOMENT: DATE}.get(cells.form, NUMBER)

    # Truth values in words are booleans, even under a categorical type.
    codes, objects = _tidied_for_parsing(cells).distinct
    texts = [value for form, value in objects if form == STRING]
    forms, lowered = _forms(objects), {text.lower() for text in texts}
    is_pair = lowered in ({"y", "n"}, {"t", "f"}, {"on", "off"})
    is_flag = set(forms) == {FLAG} and (not is_declared or lowered <= {"yes", "no"})
    if len(texts) == len(objects) > 0 and (is_flag or is_pair):
        return BOOLEAN
    if is_declared or not objects:
        return CATEGORY if is_declared else EMPTY
    if is_flag:
        return BOOLEAN

    # Otherwise go by the form that holds at least half of the rows' weight.
    totals = np.bincount(codes[codes >= 0], learning.weight[codes >= 0])
    shares = defaultdict[str, float](float)
    for form, share in zip(forms, (totals / totals.sum()).tolist(), strict=True):
        shares[form] += share
    if shares[MOMENT] + shares[ZONED_MOMENT] >= 0.5:
        return DATE
    # "No" may be one answer among others, and a few amounts in mixed units are choices too.
    is_choice = bool(lowered & {"yes", "no"} and shares[STRING]) and not shares[NUMERAL]
    if len(objects) <= _FEW_VALUES:
        units = {amount.unit for amount in map(Amount.of, texts) if amount}
        is_mixed = len(units) > 1 or bool(shares[STRING])
        is_choice |= is_mixed and any(unit.isalpha() and not is_currency(unit) for unit in units)
    if shares[NUMERAL] + shares[TIME] + shares[FLAG] >= 0.5 and not is_choice:
        return NUMBER

    # What is left is words, and their number in a cell tells a text from a category.
    n_words = np.average([count_words(cell.written) for cell in objects], weights=totals)
    is_varied = len(objects) > DISTINCT_SHARE_OF_TEXT * totals.sum()
    return TEXT if n_words >= (WORDS_OF_VARIED_TEXT if is_varied else WORDS_OF_TEXT) else CATEGORY


def _forms(objects: Sequence[Cell]) -> list[str]:
    """Return each cell's form, or for a string the form that it looks like."""
    of_texts = iter(forms_of([value for form, value in objects if form == STRING]))
    return [next(of_texts) if form == STRING else form for form, _ in objects]


# Numbers and dates


def _split_off_strings(cells: Cells) -> tuple[Array, set[str], dict[str, dict[int, str]]]:
    """Part a column's distinct cells into those that came typed and those still to be parsed.

    Return a float for each, which is NaN for a string, and a last NaN for the gaps' code of -1.
    Then the forms of the typed ones, and for each form the strings that look like it, by place.
    A column of one form has no strings, and gives a float for each row.
    """
    if cells.form is not None:
        return cells.values.astype(np.float64), {cells.form}, {}
    values = [np.nan if form == STRING else float(value) for form, value in cells.objects]
    strings: dict[str, dict[int, str]] = {}
    for place, (cell, form) in enumerate(zip(cells.objects, _forms(cells.objects), strict=True)):
        if cell.form == STRING:
            strings.setdefault(form, {})[place] = cell.value
    return np.array([*values, np.nan]), {form for form, _ in cells.objects} - {STRING}, strings


def _read_numbers(
    cells: Cells, notation: Notation, kind: str, is_first: bool
) -> tuple[Array, Notation]:
    """Return a float for each row, and the notation with any mark, unit or answers that show."""
    name = cells.name
    values, typed, strings = _split_off_strings(cells)
    forms = typed | strings.keys()
    if forms & {MOMENT, ZONED_MOMENT}:
        raise _other_kind(name, "numbers", "dates")

    # A typed number has the unit "", and a duration is a unit of its own.
    units = ({TIME} & forms) | ({""} if NUMERAL in typed else set())
    if texts := strings.get(NUMERAL):
        values[list(texts)], own_units, mark = parse_numbers(
            list(texts.values()), name, notation.decimal_mark, is_first
        )
        units, notation = units | own_units, replace(notation, decimal_mark=mark)
    if texts := strings.get(TIME):
        values[list(texts)] = parse_times(list(texts.values()), name)

    # Any other string is a truth value or a stray word.
    flags = FLAGS | (SHORT_FLAGS if kind == BOOLEAN or NUMERAL not in forms else {})
    answers: dict[float, str] = {}
    for place, text in (strings.get(FLAG, {}) | strings.get(STRING, {})).items():
        if text.lower().lstrip("+-") in {"inf", "infinity"}:
            refuse_infinity(name)
        values[place] = flag = flags.get(text.lower(), np.nan)
        answers[flag] = max(text, answers.get(flag, ""))
    if is_first and kind == BOOLEAN and {a.lower() for a in answers.values()} - {"true", "false"}:
        notation = replace(notation, answers=(answers.get(0, "no"), answers.get(1, "yes")))
    by_row = values if cells.form else values[cells.values]
    return by_row, _with_unit(notation, units, name, is_first)


def _with_unit(notation: Notation, units: set[str], name: Any, is_first: bool) -> Notation:
    """Note the unit. A currency sign may come and go, but another change could be one of scale."""
    if notation.unit is not None:
        units = units | {notation.unit}
    elif not is_first and units - {TIME}:
        units = units | {""}
    units = units - {""} if any(map(is_currency, units)) else units
    if len(units) > 1:
        named = " and ".join(sorted(repr(u) if u and u != TIME else u or "none" for u in units))
        raise ValueError(
            f"Column {name!r} of X has had numbers in several units: {named}. Convert them to one, "
            f"for example with pandas.to_numeric(X[{name!r}].str.removesuffix(...)), or for "
            "durations with pandas.to_timedelta."
        )
    unit = next(iter(units), None)
    return notation if unit == notation.unit else replace(notation, unit=unit)


def _read_dates(cells: Cells, notation: Notation) -> tuple[Array, Notation]:
    """Return each row's seconds since 1970, and the notation with any zone or order that shows."""
    name = cells.name
    if cells.form in {None, NUMERAL}:  # a CSV reader takes 20250131 for a number
        codes, objects = cells.distinct
        cells = Cells(name, codes, objects=list(map(_with_hyphens, objects)))
    values, typed, strings = _split_off_strings(cells)
    if (typed | strings.keys()) & {NUMERAL, TIME, FLAG}:
        raise _other_kind(name, "dates", "numbers")
    zones = {form == ZONED_MOMENT for form in typed}
    if texts := strings.get(MOMENT):
        values[list(texts)], own_zones, order = parse_dates(
            list(texts.values()), name, notation.is_day_first
        )
        zones, notation = zones | own_zones, replace(notation, is_day_first=order)
    if notation.is_zoned is not None:
        zones.add(notation.is_zoned)
    if len(zones) > 1:
        raise ValueError(
            f"Column {name!r} of X has had dates both with and without a time zone, "
            "which cannot be compared. Give all of them a zone, with dt.tz_localize, or none."
        )
    by_row = values if cells.form else values[cells.values]
    return by_row, replace(notation, is_zoned=next(iter(zones), None))


def _with_hyphens(cell: Cell) -> Cell:
    text = cell.written if cell.form in {STRING, NUMERAL} else ""
    is_date = len(text) == 8 and text.isdecimal() and "01" <= text[4:6] <= "12"
    return Cell(STRING, f"{text[:4]}-{text[4:6]}-{text[6:]}") if is_date else cell


def _other_kind(name: Any, then: str, now: str) -> ValueError:
    return ValueError(
        f"Column {name!r} of X is read as {then}, but holds {now}. Convert them, or fit anew with "
        "the column as categories: give it a categorical type, or list it in categorical_columns."
    )


# Categories and texts


def _read_words(cells: Cells, notation: Notation, kind: str) -> Words:
    """Give one key, and one code, to all spellings of a value."""
    codes, objects = cells.distinct
    counts, apart = np.bincount(codes[codes >= 0], minlength=len(objects)), set(notation.apart)
    used = np.flatnonzero(counts)
    objects = objects if len(used) == len(objects) else [objects[place] for place in used.tolist()]
    is_folded = kind != TEXT and not notation.is_verbatim

    def key_of_cell(cell: Cell, written: str) -> str:
        if isinstance(cell.value, float) and abs(cell.value) >= MAX_EXACT_INTEGER and kind != TEXT:
            raise ValueError(
                f"Column {cells.name!r} of X holds categories, but {cell.value!r} is a float, and "
                "too long for one to tell it from its neighbours. A gap turns integers into "
                f"floats, so read the column with dtype={{{cells.name!r}: 'Int64'}} or as strings."
            )
        if not is_folded:
            return cell.canonical
        if apart and tidied(written) in apart:
            return f" {tidied(written)}"  # no folded key has a space
        return folded(cell.canonical)

    # A million ids are read in each call, and nearly all need no more than lower case.
    if cells.form == NUMERAL and cells.values.dtype.kind in "iu":
        keys = spellings = [str(value) for _, value in objects]
    else:
        spellings = [cell.value if cell.form == STRING else cell.written for cell in objects]
        may_hurry = is_folded and not apart
        keys = [
            text.lower()
            if may_hurry and cell.form == STRING and _PLAIN.fullmatch(text)
            else key_of_cell(cell, text)
            for cell, text in zip(objects, spellings, strict=True)
        ]
    # Of a key's spellings, the commonest comes last and stays.
    order = np.arange(len(keys))
    if len(set(keys)) < len(keys):
        order = np.lexsort((np.array(spellings, object), counts[used]))
    commonest = {keys[place]: spellings[place] for place in order.tolist()}
    ascending = sorted(commonest)
    new_codes = np.full(len(counts) + 1, -1)
    new_codes[used] = list(map({key: rank for rank, key in enumerate(ascending)}.__getitem__, keys))
    return Words(new_codes[codes], ascending, list(map(commonest.__getitem__, ascending)))


def _with_rivals_apart(
    cells: Cells, notation: Notation, least_rows: int, is_first: bool
) -> Notation:
    """Keep apart what a categorical type declares, and short codes that come side by side."""
    is_declared, apart = cells.declared is not None, set(notation.apart)
    if not (is_declared or is_first or apart):
        return notation

    # Count the rows of each spelling, and group the spellings that would get one key.
    codes, objects = (cells if is_declared else cells.without(_GAPS_AND_DASHES - apart)).distinct
    counts = Counter[str]()
    for cell, count in zip(objects, np.bincount(codes[codes >= 0]).tolist(), strict=True):
        counts[tidied(cell.written)] += count if cell.form == STRING else 0
    declared = (cell_of(each, cells.name) for each in (cells.declared if is_declared else ()))  # type: ignore[union-attr]
    rivals = defaultdict[str, list[str]](list)
    for text in sorted({*counts, *(tidied(cell.written) for cell in declared if cell)}):
        rivals[folded(canonical(text))].append(text)

    new = counts.keys() & _GAPS_AND_DASHES
    for texts in rivals.values():
        if len(texts) > 1 and (is_declared or are_codes(texts)):
            texts = [text for text in texts if text not in apart]
            # One of them goes on as the value that they have all been so far.
            texts.sort(key=lambda text: (text != canonical(text), -counts[text]))
            new.update(texts[not is_first :])
    apart |= {text for text in new if counts[text] >= least_rows}
    return replace(notation, apart=tuple(sorted(apart)))
