"""Reading and generating data."""

from mtpjax.data.arff import read_arff
from mtpjax.data.dataset import Dataset
from mtpjax.data.synthetic import multimodal
from mtpjax.data.table import read_table

__all__ = ["Dataset", "multimodal", "read_arff", "read_table"]
