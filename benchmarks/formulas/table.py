"""Every formula, by name."""

from benchmarks.formulas.layers import LAYERS
from benchmarks.formulas.science import SCIENCE
from benchmarks.formulas.unseen import UNSEEN

FORMULAS = LAYERS | SCIENCE | UNSEEN
