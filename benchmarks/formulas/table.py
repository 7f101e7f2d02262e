"""Every formula, by name."""

from benchmarks.formulas.layers import LAYERS
from benchmarks.formulas.science import SCIENCE

UNSEEN = {}
FORMULAS = LAYERS | SCIENCE | UNSEEN
