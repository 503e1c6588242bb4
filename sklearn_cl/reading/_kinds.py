"""Reading one column: which kind it is, how it writes its values, and what its cells hold.

Stand-ins, table features and nets all read their columns with ``read_column``.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._core.spelling import FLAGS, SHORT_FLAGS, are_codes, canonical, folded, tidied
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
    check_finite,
)
from ._ids import has_many_values, look_like_ids
from ._ngrams import count_words
from ._parsing import Amount, forms_of, is_currency, parse_dates, parse_numbers, parse_times

NUMBER, BOOLEAN, CATEGORY, DATE, TEXT = "number", "boolean", "category", "date", "text"
ID, EMPTY, IGNORED = "id", "empty", "ignored"

# What one CSV reader takes for a gap, another leaves as text.
_GAPS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None"}
_DASHES = {"-", "--", "–", "—"}
# Among numbers and dates these mean nothing else, in any case.
_GAPS_AMONG_VALUES = {"?", ".", "n.a.", *(each.lower() for each in _GAPS | _DASHES)}
# East Asian keyboards type digits and signs at full width.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
# Rules of thumb. A column is text if its cells have this many words on average, or the smaller
# number of words and this share of distinct values.
WORDS_OF_TEXT = 5
WORDS_OF_VARIED_TEXT = 2.5
DISTINCT_SHARE_OF_TEXT = 0.3
# A rule of thumb: so few values, such as "6 months", "2 years" and "none", are categories.
_FEW_VALUES = 20
_MAX_EXACT_FLOAT = 2**53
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


class Words(NamedTuple):
    """The cells that hold a category or a text: ``codes`` are places in the lists, or -1."""

    codes: Array
    keys: list[str]
    """One for each value, whichever way it is spelled. They ascend."""
    spellings: list[str]


class Reading(NamedTuple):
    kind: str
    notation: Notation
    is_present: Array
    values: Array | None
    """Numbers, or dates as seconds since 1970, with NaN for gaps and for stray words."""
    words: Words | None


class Learning(NamedTuple):
    """What it takes to settle a column's kind and notation."""

    weight: Array
    chosen: str | None
    """The kind that the user wants."""
    least_rows: int
    """That a category must have for its spelling to be remembered."""
    finds_ids: bool = False
    """Whether a column may turn out to hold ids, at once or after it has held categories."""


def read_column(
    values: Any, name: Any, kind: str, notation: Notation, learning: Learning | None = None
) -> Reading:
    cells, is_first = cells_of(values, name), kind == EMPTY
    if is_first and learning is not None:
        kind = _kind_of(cells, learning)
    if kind == CATEGORY and learning is not None and learning.finds_ids:
        filled = cells.without(_GAPS | _DASHES)
        kind = ID if has_many_values(filled) or look_like_ids(filled) else kind
    if kind in {CATEGORY, ID, TEXT}:
        if kind == CATEGORY and learning is not None and not notation.is_verbatim:
            notation = _with_rivals_apart(cells, notation, learning.least_rows, is_first)
        gaps = _GAPS if notation.is_verbatim else (_GAPS | _DASHES) - set(notation.apart)
        words = _words(cells.without(gaps), notation, kind)
        return Reading(kind, notation, words.codes >= 0, None, words)

    cells = cells.without(_GAPS) if notation.is_verbatim else _of_values(cells)
    if kind in {EMPTY, IGNORED} or not cells.is_present.any():
        nothing = np.full(len(cells.values), np.nan)
        return Reading(kind, notation, np.zeros(len(nothing), bool), nothing, None)
    if kind == DATE:
        numbers, notation = _dates(cells, notation)
    else:
        numbers, notation = _numbers(cells, notation, kind, is_first)
    is_stray, strays = cells.is_present & np.isnan(numbers), None
    if is_stray.any():
        strays = _words(replace(cells, values=np.where(is_stray, cells.values, -1)), notation, kind)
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
    numbers, notation = _numbers(cells, Notation(), NUMBER, is_first)
    return None if notation.unit or notation.decimal_mark == "," else numbers


def _of_values(cells: Cells) -> Cells:
    if not all(value.isascii() for form, value in cells.objects if form == STRING):
        narrow = (Cell(f, v.translate(_FULL_WIDTH) if f == STRING else v) for f, v in cells.objects)
        cells = replace(cells, objects=list(narrow))
    return cells.without(_GAPS_AMONG_VALUES, in_any_case=True)


def _kind_of(cells: Cells, learning: Learning) -> str:
    """Go by what most cells hold."""
    is_declared = cells.declared is not None
    if not (cells if is_declared else cells.without(_GAPS | _DASHES)).is_present.any():
        return EMPTY
    if learning.chosen is not None:
        return learning.chosen
    if learning.finds_ids and look_like_ids(cells.without(_GAPS | _DASHES)):
        return ID
    if cells.form is not None:
        return {FLAG: BOOLEAN, MOMENT: DATE, ZONED_MOMENT: DATE}.get(cells.form, NUMBER)
    codes, objects = _of_values(cells).distinct
    texts = [value for form, value in objects if form == STRING]
    forms, lowered = _forms(objects), {text.lower() for text in texts}
    is_pair = lowered in ({"y", "n"}, {"t", "f"}, {"on", "off"})
    is_flag = set(forms) == {FLAG} and (not is_declared or lowered <= {"yes", "no"})
    if len(texts) == len(objects) > 0 and (is_flag or is_pair):
        return BOOLEAN
    if is_declared or not objects:
        return CATEGORY if is_declared else EMPTY

    totals, shares = (
        np.bincount(codes[codes >= 0], learning.weight[codes >= 0]),
        defaultdict[str, float](float),
    )
    for form, total in zip(forms, (totals / totals.sum()).tolist(), strict=True):
        shares[form] += total
    if shares[MOMENT] + shares[ZONED_MOMENT] >= 0.5:
        return DATE
    if is_flag:
        return BOOLEAN
    # "No" may be one answer among others, and a few amounts in mixed units are choices too.
    is_choice = bool(lowered & {"yes", "no"} and shares[STRING]) and not shares[NUMERAL]
    if len(objects) <= _FEW_VALUES:
        units = {amount.unit for amount in map(Amount.of, texts) if amount}
        is_mixed = len(units) > 1 or bool(shares[STRING])
        is_choice |= is_mixed and any(unit.isalpha() and not is_currency(unit) for unit in units)
    if shares[NUMERAL] + shares[TIME] + shares[FLAG] >= 0.5 and not is_choice:
        return NUMBER
    n_words = np.average([count_words(cell.written) for cell in objects], weights=totals)
    is_varied = len(objects) > DISTINCT_SHARE_OF_TEXT * totals.sum()
    return TEXT if n_words >= (WORDS_OF_VARIED_TEXT if is_varied else WORDS_OF_TEXT) else CATEGORY


def _forms(objects: Sequence[Cell]) -> list[str]:
    of_texts = iter(forms_of([value for form, value in objects if form == STRING]))
    return [next(of_texts) if form == STRING else form for form, _ in objects]


# Numbers and dates


class _Sorted(NamedTuple):
    """A column's distinct cells by their form, with the values of those that came typed."""

    forms: Array
    values: Array
    objects: Sequence[Cell]

    @classmethod
    def of(cls, cells: Cells) -> "_Sorted":
        if cells.form is not None:
            return cls(np.array([cells.form]), cells.values.astype(np.float64), ())
        typed = [np.nan if form == STRING else float(value) for form, value in cells.objects]
        return cls(np.array(_forms(cells.objects)), np.array(typed), cells.objects)

    def texts(self, form: str) -> tuple[list[int], list[str]]:
        places = np.flatnonzero(self.forms == form).tolist() if self.objects else []
        places = [place for place in places if self.objects[place].form == STRING]
        return places, [self.objects[place].value for place in places]

    def by_row(self, cells: Cells) -> Array:
        return np.r_[self.values, np.nan][cells.values] if self.objects else self.values


def _numbers(cells: Cells, notation: Notation, kind: str, is_first: bool) -> tuple[Array, Notation]:
    found, name = _Sorted.of(cells), cells.name
    forms = set(found.forms.tolist())
    if forms & {MOMENT, ZONED_MOMENT}:
        raise _other_kind(name, "numbers", "dates")
    places, texts = found.texts(NUMERAL)
    units = {TIME} & forms | ({""} if np.sum(found.forms == NUMERAL) > len(texts) else set())
    if texts:
        found.values[places], own, mark = parse_numbers(
            texts, name, notation.decimal_mark, is_first
        )
        units, notation = units | own, replace(notation, decimal_mark=mark)
    places, texts = found.texts(TIME)
    if texts:
        found.values[places] = parse_times(texts, name)

    flags = FLAGS | (SHORT_FLAGS if kind == BOOLEAN or NUMERAL not in forms else {})
    answers: dict[float, str] = {}
    for place, text in (pair for f in (FLAG, STRING) for pair in zip(*found.texts(f), strict=True)):
        if text.lower().lstrip("+-") in {"inf", "infinity"}:
            check_finite(np.array(np.inf), name)
        found.values[place] = flags.get(text.lower(), np.nan)
        answers[found.values[place]] = max(text, answers.get(found.values[place], ""))
    if is_first and kind == BOOLEAN and {a.lower() for a in answers.values()} - {"true", "false"}:
        notation = replace(notation, answers=(answers.get(0, "no"), answers.get(1, "yes")))
    return found.by_row(cells), _with_unit(notation, units, name, is_first)


def _with_unit(notation: Notation, units: set[str], name: Any, is_first: bool) -> Notation:
    """A currency sign may come and go. Any other change could change the scale."""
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


def _dates(cells: Cells, notation: Notation) -> tuple[Array, Notation]:
    name = cells.name
    if cells.form in {None, NUMERAL}:  # a CSV reader takes 20250131 for a number
        codes, objects = cells.distinct
        cells = Cells(name, codes, objects=list(map(_with_hyphens, objects)))
    found = _Sorted.of(cells)
    if set(found.forms.tolist()) & {NUMERAL, TIME, FLAG}:
        raise _other_kind(name, "dates", "numbers")
    typed = {cell.form for cell in cells.objects} | {cells.form}
    zones = {form == ZONED_MOMENT for form in typed & {MOMENT, ZONED_MOMENT}}
    places, texts = found.texts(MOMENT)
    if texts:
        found.values[places], own, order = parse_dates(texts, name, notation.is_day_first)
        zones, notation = zones | own, replace(notation, is_day_first=order)
    if len(zones := zones if notation.is_zoned is None else zones | {notation.is_zoned}) > 1:
        raise ValueError(
            f"Column {name!r} of X has had dates both with and without a time zone, "
            "which cannot be compared. Give all of them a zone, with dt.tz_localize, or none."
        )
    return found.by_row(cells), replace(notation, is_zoned=next(iter(zones), None))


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


def _words(cells: Cells, notation: Notation, kind: str) -> Words:
    codes, objects = cells.distinct
    counts, apart = np.bincount(codes[codes >= 0], minlength=len(objects)), set(notation.apart)
    used = np.flatnonzero(counts)
    objects = objects if len(used) == len(objects) else [objects[place] for place in used.tolist()]
    is_folded = kind != TEXT and not notation.is_verbatim

    def key_of_cell(cell: Cell, written: str) -> str:
        if isinstance(cell.value, float) and abs(cell.value) >= _MAX_EXACT_FLOAT and kind != TEXT:
            raise ValueError(
                f"Column {cells.name!r} of X holds categories, but {cell.value!r} is a float, and "
                "too long for one to tell it from its neighbours. A gap turns integers into "
                f"floats, so read the column with dtype={{{cells.name!r}: 'Int64'}} or as strings."
            )
        if not is_folded:
            return cell.canonical
        # No folded key has a space.
        return (
            f" {tidied(written)}" if apart and tidied(written) in apart else folded(cell.canonical)
        )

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
    codes, objects = (cells if is_declared else cells.without((_GAPS | _DASHES) - apart)).distinct
    counts = Counter[str]()
    for cell, count in zip(objects, np.bincount(codes[codes >= 0]).tolist(), strict=True):
        counts[tidied(cell.written)] += count if cell.form == STRING else 0
    declared = (cell_of(each, cells.name) for each in (cells.declared if is_declared else ()))  # type: ignore[union-attr]
    rivals = defaultdict[str, list[str]](list)
    for text in sorted({*counts, *(tidied(cell.written) for cell in declared if cell)}):
        rivals[folded(canonical(text))].append(text)
    new = counts.keys() & (_GAPS | _DASHES)
    for texts in rivals.values():
        if len(texts) > 1 and (is_declared or are_codes(texts)):
            texts = [text for text in texts if text not in apart]
            # One of them goes on as the value that they have all been so far.
            texts.sort(key=lambda text: (text != canonical(text), -counts[text]))
            new.update(texts[not is_first :])
    return replace(
        notation, apart=tuple(sorted(apart | {t for t in new if counts[t] >= least_rows}))
    )
