"""Whole models beside other runtimes: `python -m benchmarks.models --help`."""
