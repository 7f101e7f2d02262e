"""Random definitions and schedules, and a harness that holds what they compile to against the reference."""
