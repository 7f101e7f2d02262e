"""Formulas from real work, beside PyTorch and SciPy."""
