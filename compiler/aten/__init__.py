"""Reads a description of a PyTorch graph of Core ATen operators into a `compiler.graph.Graph`. It needs no PyTorch.

`tilewright/pytorch/description.py` writes the description, and documents it.
"""

from compiler.aten import elementwise, indexing, layers, movement, reductions
from compiler.aten.translation import translate, untranslatable

_REGISTERED = elementwise, indexing, layers, movement, reductions  # importing them fills the table of translators

__all__ = ["translate", "untranslatable"]
