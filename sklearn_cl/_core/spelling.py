"""Which spellings are one value. Cells, labels and task ids all go by these rules.

Stored models depend on the results, so they must be the same under every Python. Unicode never
changes the case or the normal form of a character that it has assigned, but each version assigns
more. So only those of Unicode 14, which Python 3.11 has, are folded. ``unicode_14.json`` lists the
code points of its general category Cn, and those of the others in P, Z and C.
"""

import datetime as dt
import json
import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from numbers import Integral
from typing import Any

import numpy as np

FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
SHORT_FLAGS = {"y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0, "on": 1.0, "off": 0.0}
"""These count only where nothing else is expected, as "N" may also be north."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_ISO_DATE = re.compile(r"([0-9]{4})[-/]([0-9]{2})(?:[-/]([0-9]{2})([T ].+)?)?")
_WHOLE_END_OF_INTERVAL = re.compile(r"(?<=[0-9])\.0(?=[,\])])")
_EPOCH = dt.datetime(1970, 1, 1)
# With so few letters, case or a space often has a meaning, as in mA and MA.
_LETTERS_OF_CODE = 2
# Nobody slips into one capital between two small letters, so there it has one too: mWh is not MWh.
_MARKED_CODE = re.compile("[a-z][A-Z][a-z]")


@cache
def _bounds(name: str) -> list[int]:
    table = json.loads(files(__package__).joinpath("unicode_14.json").read_text("ascii"))
    pairs = (each.split("-") for each in table[name].split())
    return [bound for first, last in pairs for bound in (int(first, 16), int(last, 16) + 1)]


class _Blanking(dict[int, int]):
    """A table for ``str.translate`` that turns one of the file's lists into spaces."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __missing__(self, code: int) -> int:
        is_listed = bisect_right(_bounds(self._name), code) % 2
        return self.setdefault(code, ord(" ") if is_listed else code)


_UNASSIGNED, _SEPARATORS = _Blanking("unassigned"), _Blanking("separators")


def words_of(text: str) -> list[str]:
    """Cut a text at blanks and punctuation, in one case and one Unicode form."""
    normal = unicodedata.normalize("NFKC", text.translate(_UNASSIGNED))
    return normal.casefold().translate(_SEPARATORS).split()


def tidied(text: str) -> str:
    """Remove what never has a meaning: the Unicode form, and surplus blanks."""
    is_safe = not text.isascii() and text.translate(_UNASSIGNED) == text
    return " ".join((unicodedata.normalize("NFKC", text) if is_safe else text).split())


def folded(text: str) -> str:
    """Return one string for all that differ only in case, spaces or Unicode form."""
    text = tidied(text).replace(" ", "")
    if text[:1] in {"(", "["}:
        text = _WHOLE_END_OF_INTERVAL.sub("", text)
    is_safe = text.isascii() or text.translate(_UNASSIGNED) == text
    return text.casefold() if is_safe and not _MARKED_CODE.fullmatch(text) else text


def are_codes(spellings: Sequence[str]) -> bool:
    """Whether spellings that fold alike, and come side by side, are meant to differ."""
    return sum(map(str.isalpha, spellings[0])) <= _LETTERS_OF_CODE


def canonical(text: str) -> str:
    """Spell a number, a truth value or a date as it would be spelled had it come typed."""
    if text.lower() in {"true", "false"}:
        return spelled_number(FLAGS[text.lower()])
    if _INTEGER.fullmatch(text):
        return spelled_number(int(text))
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return spelled_number(float(text))
    if date := _ISO_DATE.fullmatch(text):
        year, month, day, time = date.groups("")
        with suppress(ValueError):
            moment = dt.datetime.fromisoformat(f"{year}-{month}-{day or '01'}{time}")
            return spelled_moment(seconds_of(moment))
    return text


def spelled_number(value: Any) -> str:
    """10 and 10.0 are one value, and a float32 is the decimal that it prints as."""
    if isinstance(value, Integral | np.bool_) or (math.isfinite(value) and value % 1 == 0):
        return str(int(value))
    return repr(float(str(value) if isinstance(value, np.floating) else value))


def spelled_moment(seconds: float) -> str:
    return f"@{seconds:.6f}"


def seconds_of(date: dt.date) -> float:
    """Count from 1970, in UTC if there is a time zone."""
    moment = date if isinstance(date, dt.datetime) else dt.datetime.combine(date, dt.time())
    return (moment - (_EPOCH.replace(tzinfo=dt.UTC) if moment.tzinfo else _EPOCH)).total_seconds()
