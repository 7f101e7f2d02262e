"""The targets. `table.py` has a record for each, and each kind has a folder with the same parts.

| File | Holds |
|---|---|
| `rules.py` | Its `Space`: the questions that make a design, and the schedule that a design stands for |
| `cost_model.py` | Its `CostModel`, which predicts what a design costs |
| `device.py` | `local_device`, which finds and measures this machine's device |
| `toolchain.py` | `build_command`. The CPU's is in `tuner/building`, since other targets build host code with it. |
| `bench.py`, `harness.py` | Running, checking and timing a kernel: in the job's process, and in the child |
"""
