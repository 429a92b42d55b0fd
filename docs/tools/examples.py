"""Run the examples on a page of the manual, and write in what they print and draw.

    python docs/tools/examples.py docs/tutorials/table.md

A page's `python` blocks run in order, as one script. A `text` block directly after one of them is
what it prints. A picture that the page shows, and that its script saves, is copied beside it.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt

EXAMPLE = re.compile(r"```python\n(?P<code>.*?)```\n(\n```text\n(?P<output>.*?)```\n)?", re.S)


class Output(NamedTuple):
    shown: str
    printed: str
    span: tuple[int, int]  # of `shown`, in the page


def pictures(page: Path) -> list[str]:
    """The names of the pictures that the page shows."""
    return re.findall(r"!\[.*?\]\((.*?)\)", page.read_text(encoding="utf-8"))


def run(page: Path, folder: Path) -> list[Output]:
    """Run the page's examples in `folder`, and give each output that it shows beside today's."""
    text, outputs = page.read_text(encoding="utf-8"), []
    script = module_from_spec(ModuleSpec("page", SourceFileLoader("page", str(page))))
    plt.switch_backend("agg")
    sys.modules["page"] = script  # dataclasses look their module up by its name
    with contextlib.chdir(folder):
        for example in EXAMPLE.finditer(text):
            lines_before = "\n" * text.count("\n", 0, example.start("code"))  # for tracebacks
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(compile(lines_before + example["code"], page, "exec"), vars(script))
            if example["output"] is not None:
                printed = re.sub(" +$", "", stream.getvalue(), flags=re.M)
                outputs.append(Output(example["output"], printed, example.span("output")))
    plt.close("all")
    return outputs


def refresh(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        for _, printed, (start, end) in reversed(run(page, Path(folder))):
            text = text[:start] + printed + text[end:]
        for name in pictures(page):
            if Path(folder, name).exists():
                shutil.copy(Path(folder, name), page.with_name(name))
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        refresh(Path(argument).absolute())
