"""The hooks are few, declared in one file, and all in the manual."""

import ast
import re
from pathlib import Path

from mtpjax.core.hooks import HOOKS

ROOT = Path(__file__).parents[2]
# What arrays, frames, modules and optimisers have, and the method that each protocol requires.
NOT_HOOKS = {
    "__array__",
    "__name__",
    "__post_init__",
    "__qualname__",
    "__sklearn_tags__",
    "_fields",
    "__len__",
    "collect",
    "predict_proba",
    "toarray",
    "column_names",
    "columns",
    "dims",
    "equals",
    "keys",
    "start_time",
    "to_pandas",
    "dtype",
    "shape",
    "tocsr",
    "iloc",
    "__dict__",
    "__file__",
    "__module__",
    "__path__",
    "tocoo",
    "tolist",
    "update",
    "fit",
    "predict",
    "split",
    "draw",
    "holds",
    "base",
}


def test_the_manual_lists_every_hook():
    section = (ROOT / "docs/extending.md").read_text().split("## Hooks")[1].split("\n## ")[0]
    assert len(HOOKS) <= 20
    assert sorted(re.findall(r"^\| `(\w+)", section, re.M)) == sorted(HOOKS)


def test_nothing_else_is_looked_up_by_name():
    for path in (ROOT / "mtpjax").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            is_lookup = isinstance(node, ast.Call) and getattr(node.func, "id", "") in (
                "getattr",
                "hasattr",
            )
            if is_lookup and isinstance(node.args[1], ast.Constant):
                assert node.args[1].value in NOT_HOOKS, f"{path.name} looks up {node.args[1].value}"
            if isinstance(node, ast.ExceptHandler):
                assert "Unsupported" not in ast.dump(node.type), f"{path.name} catches a refusal"
