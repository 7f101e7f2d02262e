"""The targets `cuda`, `rocm` and `opencl`: one set of rules, one model and one bench."""
