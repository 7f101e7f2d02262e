"""`tilewright.jit` and the `torch.compile` back end, beside eager PyTorch and Inductor."""
