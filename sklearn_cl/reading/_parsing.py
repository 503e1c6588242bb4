"""Strings as numbers, durations and dates. pandas parses them, and this settles which way.

Where one reading fits a whole column, it is taken. Where two do, the column is refused.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from .._core.spelling import FLAGS
from .._typing import Array
from ._cells import FLAG, MOMENT, NUMERAL, STRING, TIME, seconds_since_1970

_CURRENCY = r"[$€£¥₹]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR"
_AMOUNT = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+−]?)(?:(?P<before>{_CURRENCY})\s?(?P<inner_sign>[-+−]?))?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,'’\s]*[0-9])?)"
    # Ordinals and codes such as 7B are words.
    r"(?!(?:st|nd|rd|th)$)(?!(?<![.,][0-9])[A-Za-fijn-rt-z]$)"
    rf"\s?(?P<after>{_CURRENCY}|%|°?[^\W\d_]{{1,3}}(?:/[a-z]+)?|[a-z]{{4,8}})?"
    r"(?P<last_sign>-?)(?(bracket)\))"
)
_DIGITS = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{other}'’\s])([0-9]{{2,3}}(?P=gap))*[0-9]{{3}})"
        rf"([{mark}][0-9]+)?"
    )
    for mark, other in [(".", ","), (",", ".")]
}
_EITHER_MARK = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")

_CLOCK = r"[0-9]{1,3}:[0-5][0-9](:[0-5][0-9](\.[0-9]+)?)?"
_TWELVE_HOURS = re.compile(rf"({_CLOCK}|[0-9]{{1,2}})\s?[AaPp][Mm]")
_DURATION = re.compile(
    rf"(-?[0-9]+ days?,? \+?)?-?{_CLOCK}|-?P(?=T?[0-9]+[YWDHMS.,])[0-9YWDTHMS.,]+"
    r"|-?([0-9]+(\.[0-9]+)? ?(days?|hours?|hr|h|minutes?|min|seconds?|sec|ms) ?)+"
    r"|[0-9]+ ?h ?[0-9]+ ?m( ?[0-9]+ ?s)?"
)

_ISO_DURATION = re.compile(
    r"(?P<sign>-?)P(?:(?P<W>#)W)?(?:(?P<D>#)D)?(?:T(?:(?P<h>#)H)?(?:(?P<min>#)M)?(?:(?P<s>#)S)?)?".replace(
        "#", "[0-9]+(?:[.,][0-9]+)?"
    )
)

_TIME_OF_DAY = (
    r"(?P<time>(T|,?\s)[0-9][-+0-9:., ]*(\s?[AaPp][Mm])?(\s?[A-Z]{1,4}[-+0-9:]*)?)?"
    r"( \([^()]+\))?"  # JavaScript adds the zone's name
)
# pandas would read the sign after these as POSIX does, for which east is minus.
_OFFSET_FROM_GREENWICH = re.compile(
    r"(?:GMT|UTC) ?([+-])([0-9]{1,2}):?([0-9]{2})?(?: \([^()]+\))?$"
)
_YEAR_FIRST = re.compile(
    rf"[0-9]{{4}}([-/.])[0-9]{{1,2}}\1[0-9]{{1,2}}{_TIME_OF_DAY}|[0-9]{{4}}[-/](0[1-9]|1[0-2])"
)
_YEAR_LAST = re.compile(
    r"(?![0-9]\.[0-9]+\.[0-9]{2}$|[0-9]+\.[0-9]\.[0-9]{2}$)"  # which are version numbers
    r"(?P<a>0?[1-9]|[12][0-9]|3[01])(?P<mark>[-/.])(?P<b>0?[1-9]|[12][0-9]|3[01])(?P=mark)"
    rf"(?P<year>[0-9]{{4}}|[0-9]{{2}}){_TIME_OF_DAY}"
)
_MONTH = r"(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)([a-z]{0,3}(ber|ry))?|march|april|"
_MONTH += r"june|july|august|sept)\.?"
_DAY, _YEAR = r"[0-9]{1,2}(?i:st|nd|rd|th|\.)?", r"(19|20)[0-9]{2}"
_IN_WORDS = re.compile(
    rf"(([A-Za-z]{{3}}|[A-Za-z]{{3,6}}(?i:day)),? (?=[0-9]|{_MONTH} [0-9]{{1,2}}\b))?"
    rf"({_DAY}[-/ ]?{_MONTH}[-/ ,]*(?P<year>[0-9]{{4}}|[0-9]{{2}})"
    rf"|{_MONTH}[- ]({_DAY},?[- ])?[0-9]{{4}}"
    rf"|{_DAY} (de )?[^\W\d]{{3,10}}\.? (de )?{_YEAR}"  # another language's, which is refused
    rf"|(0?[1-9]|1[0-2])/{_YEAR}|{_YEAR}-?Q[1-4]){_TIME_OF_DAY}"
)
_ZONE = re.compile(r"[0-9Mm]\s?(Z|UTC|GMT|[+-][0-9]{2}(:?[0-9]{2})?)$")
_NAMED_ZONE = re.compile(r"(?<![A-Z])(?!(Z|UTC|GMT|[AP]M)$)[A-Z]+$")
# A year of two digits is in the 2000s before these, and in the 1900s after them, as for strptime.
_UNCLEAR_YEARS = range(40, 69)


class Amount(NamedTuple):
    """A number as people write it, such as "$1,200.50", "(3,5)" or "12 kg"."""

    readings: dict[str, str]
    """For each decimal mark under which it is a number, that number's plain spelling."""
    unit: str

    @classmethod
    def of(cls, text: str) -> "Amount | None":
        if not (match := _AMOUNT.fullmatch(text)) or (match["before"] and match["after"]):
            return None
        unit, digits = match["before"] or match["after"] or "", match["digits"]
        signs = "".join(filter(None, match.group("bracket", "sign", "inner_sign", "last_sign")))
        minus = "-" if signs.strip("+") else ""
        readings = {
            mark: minus + re.sub(f"[^0-9{mark}]", "", digits).replace(",", ".")
            for mark, pattern in _DIGITS.items()
            if pattern.fullmatch(digits)
        }
        if len(readings) == 2 and match["before"] in {"$", "£", "¥", "₹"}:
            del readings[","]
        unit = unit.lower() if len(unit) > 1 else unit
        unit = unit.removesuffix("s") if len(unit) > 2 else unit
        return cls(readings, unit) if readings else None


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit.upper()))


def forms_of(texts: Sequence[str]) -> list[str]:
    """Tell what each string looks like: a numeral, a flag, a moment, a time, or just a string."""
    forms = []
    for text, is_plain in zip(texts, np.isfinite(_to_numbers(texts)).tolist(), strict=True):
        if is_plain:
            forms.append(NUMERAL)
        elif text.lower() in FLAGS:
            forms.append(FLAG)
        elif any(each.fullmatch(text) for each in (_YEAR_FIRST, _YEAR_LAST, _IN_WORDS)):
            forms.append(MOMENT)
        elif _DURATION.fullmatch(text) or _TWELVE_HOURS.fullmatch(text):
            forms.append(TIME)
        else:
            forms.append(NUMERAL if Amount.of(text) else STRING)
    return forms


def parse_numbers(
    texts: Sequence[str], name: Any, mark: str | None, is_first: bool
) -> tuple[Array, set[str], str | None]:
    """Return the numbers, their units, and the decimal mark if these or earlier ones show it."""
    # pandas reads the plain ones. Note the others, and for each mark a text that needs it.
    numbers, amounts, shown = _to_numbers(texts), dict[int, Amount](), dict[str, str]()
    is_plain = np.isfinite(numbers).tolist()
    for place, text in enumerate(texts):
        if not is_plain[place] or _EITHER_MARK.fullmatch(text):
            amounts[place] = amount = Amount.of(text) or Amount({}, "")
            shown |= dict.fromkeys(amount.readings if len(amount.readings) == 1 else (), text)
        elif "." in text:
            shown["."] = text

    # Settle the mark, or refuse the column if it matters and is not clear.
    remedy = (
        f"Convert it, for example with pandas.to_numeric(X[{name!r}].str.replace(',', '')), or "
        "give read_csv its decimal and thousands."
    )
    if len(shown) == 2:
        _refuse(name, f"{shown['.']!r} and {shown[',']!r}, whose decimal marks differ. {remedy}")
    mark = next(iter(shown), mark)
    for place, amount in amounts.items() if mark is None else ():
        # A column that came as numbers was read as pandas reads them.
        is_open = is_first or np.isnan(numbers[place])
        if len(set(map(float, amount.readings.values()))) == 2 and is_open:
            _refuse(name, f"{texts[place]!r}, which may mark thousands or decimals. {remedy}")

    numbers[list(amounts)] = _to_numbers([each.readings[mark or "."] for each in amounts.values()])
    # Zero is the same in every unit, so it has a say only if there is nothing else.
    units = {amounts[p].unit if p in amounts else "" for p in np.flatnonzero(numbers).tolist()}
    return numbers, units or {each.unit for each in amounts.values()}, mark


def _to_numbers(texts: Sequence[str]) -> Array:
    strings = np.array(texts, object)
    numbers = pd.to_numeric(strings, errors="coerce").astype(float)
    is_number = np.isfinite(numbers)
    with suppress(ValueError):
        numbers[is_number] = strings[is_number].astype(float)  # pandas rounds the last digit off
    return numbers


def parse_times(texts: Sequence[str], name: Any) -> Array:
    """Return durations, and times of day, in seconds."""

    def as_duration(text: str) -> str:
        if _TWELVE_HOURS.fullmatch(text):
            return str(moment.time()) if (moment := _timestamp(f"2000-01-01 {text}")) else ""
        if "P" not in text:
            return text + ":00" * (text.count(":") == 1)
        # pandas drops the point in an ISO duration, and takes months for minutes.
        if not (match := _ISO_DURATION.fullmatch(text)):
            _refuse(name, f"{text!r}, a duration of no fixed length. Convert it to a number.")
        sign, *amounts = match.groupdict().items()
        return sign[1] + " ".join(f"{n.replace(',', '.')} {unit}" for unit, n in amounts if n)

    durations = pd.to_timedelta(list(map(as_duration, texts)), errors="coerce")
    return durations.to_numpy() / np.timedelta64(1, "s")


def parse_dates(
    texts: Sequence[str], name: Any, is_day_first: bool | None
) -> tuple[Array, set[bool], bool | None]:
    """Return seconds since 1970, whether some have a time zone and some none, and the order.

    A day that does not exist gives NaN.
    """
    matches = [_YEAR_LAST.fullmatch(text) for text in texts]
    is_day_first = _day_comes_first(list(filter(None, matches)), name, is_day_first)

    # Put each year first, and spell out what pandas would guess: a century, a side of Greenwich.
    texts = list(texts)
    for place, (text, match) in enumerate(zip(texts, matches, strict=True)):
        if match:
            day, month = match.group("a", "b") if is_day_first else match.group("b", "a")
            time = (match["time"] or "").lstrip(",")
            text = f"{_whole_year(match, name)}-{month:0>2}-{day:0>2}{time}"
        elif not text[:4].isdecimal() and (match := _IN_WORDS.fullmatch(text)) and match["year"]:
            start, end = match.span("year")
            text = text[:start] + _whole_year(match, name) + text[end:]
        if ("GMT" in text or "UTC" in text) and (match := _OFFSET_FROM_GREENWICH.search(text)):
            text = f"{text[: match.start()]}{match[1]}{match[2]:0>2}:{match[3] or '00'}"
        texts[place] = text

    # Parse the ISO dates at once, and the others one by one.
    dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce", cache=False)
    seconds = seconds_since_1970(dates.tz_localize(None).to_numpy())
    for place in np.flatnonzero(np.isnan(seconds)).tolist():
        text = texts[place]
        if not _NAMED_ZONE.search(text) and (moment := _timestamp(text)):
            seconds[place] = seconds_since_1970(moment.to_datetime64())
        elif _NAMED_ZONE.search(text) or not _YEAR_FIRST.fullmatch(text):
            remedy = f"Convert it with pandas.to_datetime(X[{name!r}], format=...)."
            _refuse(name, f"{text!r}, whose month or time zone pandas does not know. {remedy}")
    met = (text for text, each in zip(texts, seconds.tolist(), strict=True) if each == each)
    return seconds, {":" in text and bool(_ZONE.search(text)) for text in met}, is_day_first


def _timestamp(text: str) -> Any:
    with suppress(OverflowError, ValueError):
        return pd.Timestamp(text)
    return None


def _day_comes_first(matches: list[re.Match[str]], name: Any, known: bool | None) -> bool | None:
    """Return the order that these dates or earlier ones show, or None if it makes no difference."""
    remedy = (
        f"Give the order of day and month, as in pandas.to_datetime(X[{name!r}], dayfirst=True) "
        "or with a format."
    )
    shown = {int(m["a"]) > 12: m[0] for m in matches if (int(m["a"]) > 12) != (int(m["b"]) > 12)}
    if len(shown) == 2 or (known is not None and (not known) in shown):
        _refuse(name, f"{shown[not known]!r}, and has had dates in the other order. {remedy}")
    order = next(iter(shown), known)
    if order is None and (unclear := [m[0] for m in matches if int(m["a"]) != int(m["b"])]):
        _refuse(name, f"{unclear[0]!r}, in which the day may come first or second. {remedy}")
    short = [m for m in matches if len(m["year"]) == 2]
    # Days vary more than years do.
    if order and known is None and len({m["year"] for m in short}) > len({m["a"] for m in short}):
        _refuse(name, f"{short[0][0]!r}, in which the year may come first or last. {remedy}")
    return order


def _whole_year(match: re.Match[str], name: Any) -> str:
    if len(year := match["year"]) == 4:
        return year
    if int(year) in _UNCLEAR_YEARS:
        remedy = "Give its years four digits."
        _refuse(name, f"{match[0]!r}, which may be in 19{year} or 20{year}. {remedy}")
    return ("20" if int(year) < _UNCLEAR_YEARS.start else "19") + year


def _refuse(name: Any, what: str) -> NoReturn:
    raise ValueError(
        f"Column {name!r} of X holds {what} If these are categories, give the column a categorical "
        "type in the first call."
    )
