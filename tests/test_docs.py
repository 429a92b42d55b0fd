"""The manual's examples run and print what it shows, and its lists and the layout are current."""

import ast
import dataclasses
import inspect
import re
import runpy
import tomllib
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

import mtpjax
import mtpjax.sklearn

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
NUMBER = r"-?\d+\.\d+"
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

examples = SimpleNamespace(**runpy.run_path(str(DOCS / "tools/examples.py")))


def agrees(shown, printed):
    """Whether two outputs have the same words, and decimals that differ only as processors do.

    That is by one in the last digit, or by 2%, since a rounding can send a tree another way.
    A table's row of times is left out.
    """
    shown, printed = (re.sub(r"(?m)^seconds .*", "", text) for text in (shown, printed))
    if re.sub(NUMBER, " # ", shown).split() != re.sub(NUMBER, " # ", printed).split():
        return False
    pairs = zip(re.findall(NUMBER, shown), re.findall(NUMBER, printed), strict=True)
    return all(
        float(new) == pytest.approx(float(old), rel=0.02, abs=1.01 / 10 ** len(old.split(".")[1]))
        for old, new in pairs
    )


def public_modules():
    items = [getattr(mtpjax, name) for name in mtpjax.__all__]
    return [mtpjax, *(item for item in items if isinstance(item, ModuleType)), mtpjax.sklearn]


def public_items(module):
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    items = {n: getattr(module, n) for n in getattr(module, "__all__", own) if n[0] != "_"}
    return {name: item for name, item in items.items() if callable(item)}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text()],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
@pytest.mark.wide
def test_examples_run_and_print_what_is_shown(page, tmp_path, request):
    if 'data.load("' in page.read_text():
        request.getfixturevalue("public")
    outputs = examples.run(page, tmp_path)
    for shown, printed, _ in outputs:
        assert agrees(shown, printed), f"The page shows\n{shown}but its code prints\n{printed}"
    if page.parent.name == "tutorials":
        assert outputs and examples.pictures(page)
        assert all((tmp_path / name).exists() for name in examples.pictures(page))


def test_a_changed_output_is_noticed():
    assert agrees("ridge 0.32\n(68, 350)", "ridge  0.33\n(68, 350)")
    for other in "ridge 0.34 (68, 350)", "ridge nan (68, 350)", "ridge 0.32 (68, 351)", "":
        assert not agrees("ridge 0.32 (68, 350)", other)


def test_every_page_is_in_the_site_and_the_readme():
    navigation = str(tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"])
    for page in set(DOCS.rglob("*.md")) - {DOCS / "index.md"}:
        name = page.relative_to(DOCS).as_posix()
        assert f"'{name}'" in navigation, f"add {name} to zensical.toml"
        assert f"](docs/{name})" in (ROOT / "README.md").read_text(), f"add {name} to README.md"


def test_the_reference_draws_on_every_public_module():
    drawn = re.findall(r"^::: (.*)", (DOCS / "api.md").read_text(), re.M)
    assert sorted(drawn) == sorted(module.__name__ for module in public_modules())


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
    for module in public_modules():
        for name, item in public_items(module).items():
            text = inspect.getdoc(item)
            assert "Example:" in text, name
            if inspect.isfunction(item) or dataclasses.is_dataclass(item):
                for parameter in inspect.signature(item).parameters:
                    assert re.search(rf"^ +\**{parameter}:", text, re.M), f"{name}: {parameter}"
