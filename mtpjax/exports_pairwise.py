from mtpjax.compose.leave_one_out import leave_one_out
from mtpjax.core.cells import Cells

__all__ = ["Cells", "leave_one_out"]
