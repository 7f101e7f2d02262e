"""Rewrites from program to program, which a schedule or the search may choose. They match on structure alone."""

from compiler.rewrites.approximations import Approximation, approximations
from compiler.rewrites.rewrite import Rewrite
from compiler.rewrites.rules import REWRITES

__all__ = ["REWRITES", "Approximation", "Rewrite", "approximations"]
