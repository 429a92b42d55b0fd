"""What mkdocstrings cannot tell from the source alone, as an extension of its reader, Griffe."""

import inspect
import re
from typing import Any

import griffe

from mtpjax.core.values import describe


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Griffe shows a doctest as code only under a plural heading."""
        if obj.docstring:
            obj.docstring.value = re.sub("^Example:$", "Examples:", obj.docstring.value, flags=re.M)

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """`@value` writes a class's `__init__` when it is imported, so read it from there."""
        if not any(str(decorator.value) == "value" for decorator in cls.decorators):
            return
        imported = griffe.dynamic_import(cls.path)
        parameters = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
        for one in inspect.signature(imported).parameters.values():
            default = None if one.default is one.empty else describe(one.default)
            kind = griffe.ParameterKind[one.kind.name.lower()]
            parameters.append(griffe.Parameter(one.name, kind=kind, default=default))
        cls.set_member(
            "__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
        )
