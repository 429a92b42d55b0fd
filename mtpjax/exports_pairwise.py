from mtpjax.core.cells import Cells

__all__ = ["Cells"]
