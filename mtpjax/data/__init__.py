"""Reading and generating data."""

from mtpjax.data.arff import read_arff
from mtpjax.data.dataset import Dataset
from mtpjax.data.public import NAMES, load
from mtpjax.data.synthetic import multimodal
from mtpjax.data.table import read_table

__all__ = ["NAMES", "Dataset", "load", "multimodal", "read_arff", "read_table"]
