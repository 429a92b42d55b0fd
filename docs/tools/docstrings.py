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
        if any(str(decorator.value) == "value" for decorator in cls.decorators):
            imported = griffe.dynamic_import(cls.path)
            if hasattr(imported, "fit"):
                _hide_methods(cls)
            cls.set_member("__init__", _constructor(imported))


def _hide_methods(learner: griffe.Class) -> None:
    """The verbs call a learner's methods. Its users call only its other constructors."""
    for member in learner.members.values():
        member.public = "classmethod" in member.labels


def _constructor(imported: type) -> griffe.Function:
    """`@value` writes `__init__` when the class is imported, so the source does not show it."""
    parameters = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
    for one in inspect.signature(imported).parameters.values():
        default = None if one.default is one.empty else describe(one.default)
        kind = griffe.ParameterKind[one.kind.name.lower()]
        parameters.append(griffe.Parameter(one.name, kind=kind, default=default))
    return griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
