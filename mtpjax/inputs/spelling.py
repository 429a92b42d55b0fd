"""Numbers, truth values and missing values as people write them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

MISSING = {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null"}
# These are missing among numbers, but real values among words.
MISSING_NUMBER = MISSING | {"none", "missing", "nil"}
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:[, '’]\d{3})+(?:\.\d+)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:[. '’]\d{3})+(?:,\d+)?"),
}
_WITH_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
# Amounts with a unit or a sign, such as 5% or $12, are numbers in need of repair.
_AMOUNT = re.compile(r"[-+(]?[$€£]?\s?[-+]?[\d.,]*\d\s?[-%$€£)]?")


class Spelling(NamedTuple):
    """What the user or the rest of a file says about text that could be read in two ways."""

    decimal: str | None = None
    dates: str | None = None  # one of `dates.ORDERS`


def text_of(cell: Any) -> str:
    """A cell as trimmed text in one Unicode form. It is empty if the cell is missing."""
    if isinstance(cell, bytes):
        cell = cell.decode()
    if isinstance(cell, str):
        return unicodedata.normalize("NFKC", cell).strip()
    if cell is None or str(cell) in ("nan", "NaN", "<NA>", "NaT"):
        return ""
    # pandas turns whole numbers into floats when their column has a gap.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def number_in(text: str, decimal: str = ".") -> float | None:
    """The number that text spells, with or without marks between the thousands."""
    text = text.replace("−", "-")
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(f"[^-+\\d{decimal}]", "", text)
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None


def looks_numeric(text: str) -> bool:
    """Whether text is a number in any spelling, or is meant as one."""
    return bool(_AMOUNT.fullmatch(text)) or any(number_in(text, m) is not None for m in ".,")


def decimal_mark(texts: Iterable[str]) -> tuple[str | None, str | None]:
    """The mark that these numbers show, if any, and one of them that could have either: 1,234."""
    shown = doubtful = None
    for text in texts:
        if "," not in text:
            shown = "." if "." in text and number_in(text) is not None else shown
        elif not _GROUPED["."].fullmatch(text):
            if _WITH_DECIMAL_COMMA.fullmatch(text) or _GROUPED[","].fullmatch(text):
                return ",", None
        elif _WITH_DECIMAL_COMMA.fullmatch(text):
            doubtful = doubtful or text
        else:
            shown = "."
    return shown, None if shown else doubtful
