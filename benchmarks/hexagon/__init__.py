"""Hexagon kernels beside the machine's issue rate."""
