"""Splitters, for the `folds` of cross-validation, `Tuned` and `Stacked`."""

from mtpjax.folds.settings import SETTINGS as SETTINGS
from mtpjax.folds.settings import Masks as Masks
from mtpjax.folds.settings import cells as cells
from mtpjax.folds.settings import masks as masks
from mtpjax.folds.splitters import (
    Assigned,
    Blocks,
    Forward,
    Grouped,
    KFold,
    LeaveOneOut,
    Stratified,
)
from mtpjax.folds.splitters import as_splitter as as_splitter

__all__ = ["Assigned", "Blocks", "Forward", "Grouped", "KFold", "LeaveOneOut", "Stratified"]
