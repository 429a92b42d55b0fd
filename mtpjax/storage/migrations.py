"""Bringing the description of a model in an older format up to the current one."""

from collections.abc import Callable
from typing import Any

# Raise this, and add a step to `upgraded`, when a saved class or field changes.
FORMAT = 2


def upgraded(entry: Any, written_as: int) -> Any:
    """The description in the current format."""
    return _each_class(_from_format_1, entry) if written_as == 1 else entry


def _each_class(
    change: Callable[[str, dict[str, Any]], tuple[str, dict[str, Any]]], entry: Any
) -> Any:
    """The description with `change(name, fields)` applied to every object in it."""
    if isinstance(entry, list):
        return [_each_class(change, part) for part in entry]
    if not isinstance(entry, dict):
        return entry
    if "class" not in entry:
        return {kind: _each_class(change, part) for kind, part in entry.items()}
    fields = {name: _each_class(change, part) for name, part in entry["fields"].items()}
    name, fields = change(entry["class"], fields)
    return {"class": name, "fields": fields}


def _from_format_1(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    match name:
        case "Model":
            fields["learner_name"] = "This model"
        case "Info":  # its checks were a dictionary from the advice
            pairs = sorted((pair["tuple"] for pair in fields["checks"]["dict"]), key=lambda a: a[0])
            fields["advice"] = {"tuple": [advice for advice, _ in pairs]}
            fields["checks"] = {"tuple": [passed for _, passed in pairs]}
        case "IndependentLabelsModel":
            name = "IndependentModel"
        case "StackedModel":  # it was fitted on hard labels, so it must go on reading them
            fields["of_probabilities"] = False
            name = "BlendModel" if fields["final"] is None else name
            del fields["final" if name == "BlendModel" else "shares"]
        case "Sized":
            name = "Auto"
            del fields["build"]
    return name, fields
