"""Opaque stages: C functions, each registered as `NAME.c` beside `NAME.py`. docs/externs.md describes both files."""

from compiler.externs.registry import ExternError, Operand, registered
from compiler.externs.specialise import specialise

__all__ = ["ExternError", "Operand", "registered", "specialise"]
