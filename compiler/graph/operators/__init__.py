"""Tensor operators, written as formulas. They take plain arguments, so that an adapter for any format can call them.

Axes count from 0. An operator raises `ValueError` for arguments that do not fit, and `ModelError` past a limit. Any
extent may vary, and `NeedsFixedSize` means that the operator cannot follow it over the whole range.
"""
