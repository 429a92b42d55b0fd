"""Dates, times and durations as seconds: from NumPy's types, from objects, and from text."""

import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtpjax.extras import require
from mtpjax.inputs.spelling import text_of

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_GAP = r"[-/., ]*"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_DATE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?: (?P<first>\d{{4}}|\d\d?) (?P<mark>[-/.])\ ? (?P<second>\d\d?) (?P=mark)\ ?
        (?P<third>\d{{4}}|\d\d?) \.?
      | (?P<named> {_DAY}{_GAP}{_MONTH}{_GAP}(?:\d\d){{1,2}}
                 | {_MONTH}{_GAP}(?:{_DAY}[-/., ]+(?:\d\d){{1,2}}|\d{{4}})
                 | \d{{4}}{_GAP}{_MONTH}(?:{_GAP}{_DAY})?
                 | (?:19|20)\d\d(?: [-/](?:0[1-9]|1[0-2]) | -?q[1-4] ) ) )
    (?:[ T,]+ (?P<time>\d\d?:\d\d.*) | /\d{{4}}-\d\d-\d\d )?  # a period counts from its start
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_TIME_OF_DAY = re.compile(_CLOCK, re.IGNORECASE)
# As pandas, Python, a spreadsheet and ISO 8601 write them.
_DURATION = re.compile(
    r"""-?\d+\ days? (?:,?\ \+?\d\d?:\d\d:[\d.]+)? | -?\d+:\d\d:[\d.]+
    | -?P(?:\d+D)?T(?=\d)(?:\d+H)?(?:\d+M)?(?:[\d.]+S)? | -?P\d+D""",
    re.VERBOSE,
)
# The orders in which three numbers are written, by the option that picks each.
ORDERS = {"dmy": (2, 1, 0), "mdy": (2, 0, 1), "ymd": (0, 1, 2)}


class Unreadable(ValueError):
    """The text at `index` cannot be read, for the `reason`."""

    def __init__(self, index: int, reason: str) -> None:
        self.index, self.reason = index, reason


def seconds(array: np.ndarray) -> np.ndarray:
    """NumPy's dates as seconds since 1970, or its durations as seconds, with NaN for NaT."""
    if array.dtype.kind == "M":
        array = array - np.datetime64("1970-01-01")
    if np.datetime_data(array.dtype)[0] in ("Y", "M"):  # these have their mean length
        array = array.astype("timedelta64[s]")
    return array / np.timedelta64(1, "s")


def seconds_of(cell: Any) -> float | None:
    """A date, period, time of day or duration as seconds; None for any other object.

    A date without a time zone is taken as UTC, so the result does not depend on the machine.
    """
    if hasattr(cell, "start_time"):  # a period
        cell = cell.start_time
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return float(seconds(np.asarray(cell)))
    if isinstance(cell, datetime.datetime):
        return (cell if cell.tzinfo else cell.replace(tzinfo=datetime.UTC)).timestamp()
    if isinstance(cell, datetime.date):
        cell = cell - datetime.date(1970, 1, 1)
    if isinstance(cell, datetime.time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    return cell / datetime.timedelta(seconds=1) if isinstance(cell, datetime.timedelta) else None


def is_date(text: str) -> bool:
    """Whether text has the form of a date, a time of day or a duration."""
    return any(form.fullmatch(text) for form in (_DATE, _TIME_OF_DAY, _DURATION))


def iso_dates(cells: np.ndarray) -> np.ndarray | None:
    """The seconds of texts that are all ISO dates, in one step; None for any other cells."""
    texts = [cell for cell in cells[:: len(cells) // 64 + 1] if text_of(cell)]
    if not (texts and all(isinstance(text, str) and _ISO_DAY.match(text) for text in texts)):
        return None
    try:
        dates = require("pandas", "data").to_datetime(
            cells, format="ISO8601", utc=True, cache=False
        )
    except ValueError:
        return None
    return seconds(dates.tz_localize(None).to_numpy())


def read_dates(texts: Sequence[str], order: str | None) -> np.ndarray:
    """The seconds of one column's different texts. Day and month have one order in all of them.

    Without an `order`, each is tried, and the texts are read if all that fit them agree.
    """
    if all(map(_DURATION.fullmatch, texts)):
        # Python's "-1 day, 23:00:00" adds its hours, which pandas marks with a plus.
        marked = [text.replace(", ", " +") for text in texts]
        return seconds(require("pandas", "data").to_timedelta(marked).to_numpy())
    if all(map(_TIME_OF_DAY.fullmatch, texts)):
        return _parsed([f"1970-01-01 {text}" for text in texts], strict=True)
    found = list(map(_DATE.fullmatch, texts))
    if None in found:
        raise Unreadable(found.index(None), "is not a date")
    parts = [match for match in found if match]
    times = _parsed([f"1970-01-01 {part['time'] or '00:00'}" for part in parts], strict=True)
    readings = {
        name: _parsed([_day(part, name) for part in parts])
        for name in ([order] if order else ORDERS)
    }
    whole = {name: days for name, days in readings.items() if not np.isnan(days).any()}
    if not whole:
        best = min(readings.values(), key=lambda days: np.isnan(days).sum())
        raise Unreadable(int(np.isnan(best).argmax()), "is not a date in the order of the others")
    days, *others = whole.values()
    if differs := [int((other != days).argmax()) for other in others if (other != days).any()]:
        meanings = " or ".join(
            f"{np.datetime64(int(each[differs[0]]), 's').astype('M8[D]')} ({name!r})"
            for name, each in whole.items()
        )
        raise Unreadable(
            differs[0],
            f"is an ambiguous date: {meanings}. Write the dates as YYYY-MM-DD, or give read_table "
            "one of those orders as dates=",
        )
    return days + times


def _day(date: re.Match[str], order: str) -> str:
    """The day in a spelling that has one reading, or "" if it cannot be in this order."""
    if quarter := re.fullmatch(r"(\d+)-?[qQ](\d)", date["named"] or ""):
        return f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}-01"
    if date["named"]:
        return date["named"]
    numbers = date.group("first", "second", "third")
    year, month, day = (numbers[k] for k in ORDERS["ymd" if len(numbers[0]) == 4 else order])
    if len(year) < 2 or len(day) > 2 or int(month) > 12:
        return ""
    century = "" if len(year) == 4 else "20" if int(year) < 69 else "19"  # as POSIX has it
    return f"{century}{year}-{month:0>2}-{day:0>2}"


def _parsed(texts: list[str], strict: bool = False) -> np.ndarray:
    """Seconds by pandas, with NaN for what it cannot read, unless that is an error."""
    pandas = require("pandas", "data")
    place, distinct = pandas.factorize(np.array(texts, object))
    dates = pandas.to_datetime(distinct, format="mixed", utc=True, errors="coerce")
    found = seconds(dates.tz_localize(None).to_numpy())[place]
    if strict and np.isnan(found).any():
        raise Unreadable(int(np.isnan(found).argmax()), "has a time that cannot be read")
    return found
