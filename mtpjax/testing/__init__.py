"""The contract that every learner keeps, as checks that you can run on your own."""

from mtpjax.testing.contract import check
from mtpjax.testing.coverage import check_coverage
from mtpjax.testing.gradients import check_gradients

__all__ = ["check", "check_coverage", "check_gradients"]
