"""The `hexagon-sim` target: its toolchain, its bench under QEMU, and its rules and model."""
