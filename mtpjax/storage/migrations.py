"""Bringing the description of a model in an older format up to the current one."""

from collections.abc import Callable
from typing import Any

# Raise this, and add a step to `upgraded`, when a saved class or field changes.
FORMAT = 7


def upgraded(entry: Any, written_as: int) -> Any:
    """The description in the current format."""
    steps = (
        _from_format_1,
        _from_format_2,
        _from_format_3,
        _from_format_4,
        _from_format_5,
        _from_format_6,
    )
    for step in steps[written_as - 1 :]:
        entry = _each_class(step, entry)
    return entry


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


def _from_format_2(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    match name:
        case "Model":
            fields["is_float64"] = False  # `load` sets it
        case "Layout":
            columns = fields.pop("y_columns")
            fields["targets"] = columns and columns["fields"]["names"]
        case "TargetGraph":
            hierarchy = fields.pop("hierarchy")
            fields["names"] = hierarchy and hierarchy["fields"]["names"]
        case "Tuned":
            fields["targets"] = None
        case "TunedModel":
            fields["scores_in_unit"], fields["unit"] = fields.pop("scores"), None
        case "BlendModel":
            models = fields["models"]["tuple"]
            fields["learner_names"] = {"tuple": [model["class"] for model in models]}
    return name, fields


def _from_format_3(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    match name:
        case "Layout":
            fields["has_repeats"] = False
        case "Points":
            fields["targets"] = None
        case "ChainModel":  # it was conditioned and sampled as if its links had
            fields["saw_truth"] = True
        case "ForestModel":  # it had a distribution whatever its leaves held, and keeps one
            fields["leaf_rows"] = 8
    return name, fields


def _from_format_4(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    match name:
        case "Forest":
            fields["bins"] = None
        case "Auto":
            fields["labels"] = False
    return name, fields


def _from_format_5(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    match name:
        case "Layout":
            fields |= {"sparse": False, "classes": None, "file_columns": None, "kinds": None}
        case "Tuned":
            fields["kinds"] = None
        case "folds.Forward":
            fields["window"] = None
    return name, fields


def _from_format_6(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if name == "GaussianModel":  # conformal scores may have been taken without the widening
        fields["allows_for_few"] = False
    return name, fields
