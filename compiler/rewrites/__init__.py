"""Rewrites from program to program, which a schedule or the search may choose. None looks at an operator's name."""

from compiler.rewrites.approximations import Approximation, approximations
from compiler.rewrites.rules import REWRITES, Rewrite, extra_roundings_of, searched_rewrites

__all__ = ["REWRITES", "Approximation", "Rewrite", "approximations", "extra_roundings_of", "searched_rewrites"]
