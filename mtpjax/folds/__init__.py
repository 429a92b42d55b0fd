"""Splitters, for the `folds` of cross-validation, `Tuned` and `Stacked`."""

from mtpjax.folds.splitters import (
    Assigned,
    Blocks,
    Forward,
    Grouped,
    KFold,
    LeaveOneOut,
    Stratified,
)

__all__ = ["Assigned", "Blocks", "Forward", "Grouped", "KFold", "LeaveOneOut", "Stratified"]
