"""Tuned kernels against the libraries: `python -m benchmarks.kernels --help`."""
