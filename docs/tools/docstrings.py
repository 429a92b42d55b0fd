"""What mkdocstrings cannot tell from the source alone, as an extension of its reader, Griffe."""

import inspect
import logging
import re
from typing import Any

import griffe

from mtpjax.core.values import describe


class Strict(logging.Handler):
    """Zensical's `--strict` lets a warning about a docstring pass, as of an unknown argument."""

    def emit(self, record: logging.LogRecord) -> None:
        raise ValueError(record.getMessage())


logging.getLogger("mkdocs.plugins.griffe").addHandler(Strict(logging.WARNING))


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
    for name, member in list(learner.members.items()):
        if "classmethod" not in member.labels:
            learner.del_member(name)


def _constructor(imported: type) -> griffe.Function:
    """`@value` writes `__init__` when the class is imported, so the source does not show it."""
    parameters = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
    for one in inspect.signature(imported).parameters.values():
        default = None if one.default is one.empty else describe(one.default)
        kind = griffe.ParameterKind[one.kind.name.lower()]
        parameters.append(griffe.Parameter(one.name, kind=kind, default=default))
    return griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
