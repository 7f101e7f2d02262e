"""From a definition's text to a typed program whose reads are proven to stay inside their tensors."""

from compiler.frontend.definition import parse
from compiler.frontend.einsum import einsum_source
from compiler.frontend.keys import computation_key, family_key
from compiler.frontend.layouts import parse_layout
from compiler.frontend.work import Work, work
from compiler.ir.folding import fold

__all__ = ["Work", "computation_key", "einsum_source", "family_key", "fold", "parse", "parse_layout", "work"]
