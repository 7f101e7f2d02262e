"""Kernels and a model whose sizes vary, timed at random sizes in their ranges."""
