"""Lowering: from a scheduled state to loops that print as they stand. `pipelines.py` gives the order of the passes."""
