"""Building, checking and timing candidates on this machine."""

from tuner.measure.local import LocalBench
from tuner.reference import UncheckableError

__all__ = ["LocalBench", "UncheckableError"]
