"""The targets `cuda`, `rocm` and `opencl`: they share their rules, cost model and bench."""
