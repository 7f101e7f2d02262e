"""The `cpu` target: this machine's own processor."""
