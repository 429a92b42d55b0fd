"""Every example in the manual runs, and the reference and the layout are current."""

import ast
import dataclasses
import inspect
import re
import runpy
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in p.read_text()
]
LAYERS = [
    {"core", "extras"},
    {"runtime"},
    {"inputs"},
    {"numerics"},
    {"distributions"},
    {"kernels", "feature_maps", "losses", "penalties", "metrics", "hierarchy", "graphs", "folds"},
    {"models"},
    {"verbs"},
    {"learners", "decode"},
    {"held_out"},
    {"compose"},
    {"select"},
    {"recipes", "analysis"},
    {"sklearn", "plot", "storage", "data", "testing"},
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.wide
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    Path("page.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    )
    runpy.run_path("page.py", run_name="__main__")


def test_the_reference_is_current():
    text = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert text == (ROOT / "docs/reference.md").read_text(), "run python docs/make_reference.py"


def test_imports_point_only_downward():
    level = {name: index for index, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "mtpjax").rglob("*.py"):
        mine = level.get(
            path.relative_to(ROOT / "mtpjax").parts[0].removesuffix(".py"), len(LAYERS)
        )
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mtpjax"):
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert level[name] <= mine, f"{path.name} imports {name}"


def test_every_public_name_has_its_arguments_and_an_example():
    for items in runpy.run_path(str(ROOT / "docs/make_reference.py"))["public_items"]().values():
        for name, item in items.items():
            text = inspect.getdoc(item)
            assert "Example:" in text, name
            if inspect.isfunction(item) or dataclasses.is_dataclass(item):
                for parameter in inspect.signature(item).parameters:
                    assert re.search(rf"^ +\**{parameter}:", text, re.M), f"{name}: {parameter}"
