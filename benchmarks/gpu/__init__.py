"""The first run on a GPU: `make gpu-check`."""
