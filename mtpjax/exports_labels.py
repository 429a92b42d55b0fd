from mtpjax.core.probabilities import sample
from mtpjax.hierarchy import Hierarchy

__all__ = ["Hierarchy", "sample"]
