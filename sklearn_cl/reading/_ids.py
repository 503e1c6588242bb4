"""Telling a column of customers, shops or accounts from one of categories or amounts.

Such a column is read like one of categories, but stand-ins never keep its values.
"""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from .._core.spelling import folded
from .._typing import Array
from ._cells import MOMENT, NUMERAL, STRING, Cell, Cells
from ._parsing import forms_of
from ._typed import TypedTable

# All of these are rules of thumb.
VALUES_OF_ID = 200
"""A column of categories with so many values holds ids."""
# A whole number may be an id from the first number of digits on. From the second on, it need not
# come twice.
DIGITS_OF_ID, _DIGITS_OF_LONE_ID = 8, 10
# The seconds from 1970 to 2004 and to 2033. Clocks also count in thousandths of those, and so on.
_UNIX_TIMES = (1.1e9, 2e9)
_MOST_TRIED = 2000

_NAMED_KINDS = re.compile(
    r"[^\s@]+@[^\s@.]+(\.[^\s@.]+)+"  # an e-mail address
    r"|\{?[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}\}?"  # a UUID
    r"|[a-z]{2}[0-9]{2}(?=(\D*[0-9]){8})( ?[a-z0-9]){11,30}"  # an IBAN
    r"|(?=[*x•]{4})([*x•]{2,}+[ -]?)+[0-9]{4}"  # a card's last digits
    r"|[a-z]{1,6}[ #:_-]?[0-9]{8,}"  # an account number with a prefix
    r"|[+0][0-9]{7,}",
    re.IGNORECASE,
)
_IN_BLOCKS = re.compile(r"\+?\(?[0-9]+(\)?[ ./-]{0,3}\(?(?<![0-9])[0-9]+){1,7}")
_AMOUNT_OR_RANGE = re.compile(
    r"\+?[1-9][0-9]{0,2}([ .][0-9]{3})+(\.[0-9]{1,2})?|\+?[0-9]+\.[0-9]+"
    r"|[0-9]+ ?[-/] ?[0-9]*(00|99)|[0-9]{4} ?[-/] ?[0-9]{4}|[0-9.]+ ?- ?[0-9]+\.[0-9]+"
)


def looks_personal(text: str) -> bool:
    """Whether it is written like an e-mail address, a UUID, or a phone, card or account number."""
    if not DIGITS_OF_ID - 2 <= len(text) <= 254:
        return False
    if _NAMED_KINDS.fullmatch(text):
        return True
    if sum(map(str.isdecimal, text)) < DIGITS_OF_ID or not _IN_BLOCKS.fullmatch(text):
        return False
    return not _AMOUNT_OR_RANGE.fullmatch(text) and forms_of([text]) != [MOMENT]


def has_many_values(cells: Cells) -> bool:
    objects = cells.distinct[1][:_MOST_TRIED]
    if len(objects) < VALUES_OF_ID:
        return False
    return len({folded(cell.canonical) for cell in objects}) >= VALUES_OF_ID


def look_like_ids(cells: Cells) -> bool:
    """Go by what most of the distinct values look like, be they strings or numbers."""
    if cells.form is not None:
        largest = float(np.nanmax(cells.values, initial=0)) if cells.form == NUMERAL else 0
        if largest < 10 ** (DIGITS_OF_ID - 1):
            return False
        numbers = pd.unique(cells.values[cells.is_present])
        if numbers.dtype.kind == "f" and largest >= 2**53:  # which are all whole, and inexact
            return False
        has_repeats = len(numbers) < 0.9 * cells.is_present.sum()
        return _are_serial(numbers[:_MOST_TRIED].astype(float), has_repeats)
    tried = cells.objects[:_MOST_TRIED]
    if 2 * sum(cell.form == STRING and looks_personal(cell.value) for cell in tried) > len(tried):
        return True
    spellings = (cell.canonical for cell in tried if cell.form in {STRING, NUMERAL})
    numbers = np.array([float(text) for text in spellings if text.isdecimal()])
    has_repeats = len(cells.objects) < 0.9 * cells.is_present.sum()
    return 2 * len(numbers) > len(tried) and _are_serial(numbers, has_repeats)


def ids_in(table: TypedTable, numbers: Collection[str]) -> set[str]:
    """Name the columns of categories, and of these ``numbers``, that were read but hold ids."""
    found = set()
    for place, (name, spellings) in enumerate(zip(table.names, table.spellings, strict=True)):
        if spellings is not None:
            cells = Cells(name, table.codes(place), objects=[Cell(STRING, s) for s in spellings])
            if has_many_values(cells) or look_like_ids(cells):
                found.add(name)
        elif name in numbers and look_like_ids(Cells(name, table.values[:, place], NUMERAL)):
            found.add(name)
    return found


def _are_serial(numbers: Array, has_repeats: bool) -> bool:
    """Amounts differ in length or are round, and times lie in our years. These do neither."""
    numbers = numbers[(numbers != 0) & (numbers != -1)]  # which often stand for nobody
    if not len(numbers) or (numbers % 1).any() or numbers.min() < 0:
        return False
    digits = np.floor(np.log10(numbers)).astype(int) + 1
    usual = int(np.median(digits))
    # Phone numbers differ in length too, by their country.
    is_alike = np.abs(digits - usual) <= 2 * (usual > _DIGITS_OF_LONE_ID)
    is_long = usual >= (DIGITS_OF_ID if has_repeats else _DIGITS_OF_LONE_ID)
    if not is_long or is_alike.mean() < 0.8 or np.mean(numbers % 100 == 0) > 0.5:
        return False
    seconds = numbers / 10.0 ** (usual - 10)
    if usual % 3 == 1 and np.mean((_UNIX_TIMES[0] < seconds) & (seconds < _UNIX_TIMES[1])) > 0.9:
        return False
    year, month_and_day = np.divmod(numbers // 10.0 ** (usual - 8), 10_000)
    month, day = np.divmod(month_and_day, 100)
    is_date = (year // 100 >= 19) & (year <= 2100) & (month >= 1) & (month <= 12) & (day <= 31)
    return bool(is_date.mean() < 0.9)
