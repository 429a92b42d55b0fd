"""A table as plain text, Markdown, LaTeX or CSV, in which users' names stay text."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # these two would be read as arguments of the \\ that ends the row before
    "*": "{*}",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
}
# pdfLaTeX stops at a Greek letter in text. Those that are missing here look like Latin letters.
for _letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ":
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _LATEX[_letter] = f"$\\{_name.lower() if _letter.islower() else _name.title()}$"


class Entry(NamedTuple):
    """A number as it is to be written."""

    text: str
    is_best: bool = False


class Table(NamedTuple):
    """Named rows of entries. The `summary` rows stand apart, below the `body`."""

    header: Sequence[str]  # the corner, and then the columns' names
    body: list[tuple[str, list[Entry]]]
    summary: list[tuple[str, list[Entry]]]

    def lines(self, name: Callable[[str], str], entry: Callable[[Entry], str]) -> list[list[str]]:
        """The header and the rows, with every name and every entry converted."""
        rows = [(title, map(entry, entries)) for title, entries in self.body + self.summary]
        return [
            [name(one_line(title)) for title in self.header],
            *([name(one_line(title)), *entries] for title, entries in rows),
        ]


def one_line(text: str) -> str:
    """Text without line breaks, or characters that would steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))


def _aligned(lines: list[list[str]]) -> list[list[str]]:
    """Names padded on the right, and numbers on the left."""
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    return [[line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines]


def as_plain_text(table: Table) -> str:
    """The table for a terminal, with a star after the best entries."""
    header, *rows = table.lines(str, lambda entry: entry.text + ("*" if entry.is_best else " "))
    lines = ["  ".join(line) for line in _aligned([[f"{name} " for name in header], *rows])]
    lines.insert(1 + len(table.body), "-" * len(lines[0]))
    return "\n".join(map(str.rstrip, lines))


def as_markdown(table: Table) -> str:
    """A pipe table, with the best entries in bold."""

    def escaped(name: str) -> str:
        # Not every dialect lets a backslash escape the first kind.
        name = re.sub(r"[&<>$~^@\\]", lambda found: f"&#{ord(found[0])};", name)
        return re.sub(r"[`*_\[\]{}|]", r"\\\g<0>", name)

    lines = _aligned(table.lines(escaped, lambda e: f"**{e.text}**" if e.is_best else e.text))
    corner, *columns = ("-" * len(name) for name in lines[0])
    lines.insert(1, [corner, *(f"{rule[1:]}:" for rule in columns)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(table: Table) -> str:
    """A `tabular` with the rules of booktabs, and the best entries in bold."""

    def escaped(name: str) -> str:
        return re.sub("-(?=-)", "-{}", name.translate(str.maketrans(_LATEX)))

    def number(entry: Entry) -> str:
        text = re.sub("^-", "$-$", entry.text).replace("%", r"\%").replace("±", r"$\pm$")
        return rf"\textbf{{{text}}}" if entry.is_best else text

    header, *rows = (" & ".join(line) + r" \\" for line in _aligned(table.lines(escaped, number)))
    rows.insert(len(table.body), r"\midrule")
    start = rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"
    lines = [start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def write_csv(path: Any, rows: Iterable[Sequence[Any]]) -> None:
    """Write rows for a spreadsheet. Text that it would run as a formula gets an apostrophe."""

    def inert(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@"))
        return f"'{cell}" if is_formula else cell

    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_STRINGS).writerows(map(inert, row) for row in rows)
