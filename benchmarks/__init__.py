"""Measurements of speed, run from a checkout. They are not part of the package."""
