"""Tuning a whole model: its kernels under one budget, and then the network that they make."""
