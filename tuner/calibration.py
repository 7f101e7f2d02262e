"""The speeds and latencies of a device that the cost models need, besides its roofline."""

from dataclasses import dataclass, replace
from math import log2

_MOST_DOUBLINGS = 2


@dataclass(frozen=True)
class Calibration:
    """`Machine` has the sizes that a device reports of itself. These are the figures that it does not report."""

    # Measured on each CPU, by one core reading a buffer that fits in that cache and in no nearer one.
    l2_bytes_per_cycle: float = 32
    l3_bytes_per_cycle: float = 20

    # A CPU's other figures cannot be told apart in a brief measurement. These are typical of recent cores.
    issue_width: float = 5  # instructions in a cycle
    tile_cycles: float = 4  # to work out a tile's addresses
    division_cycles: float = 4  # to find one row of a dim that is several axes fused
    loop_exit_cycles: float = 10  # to drain a reduction's last terms, and now and then to mispredict its end
    block_cycles: float = 25  # to start on a block or a copy
    fork_join_cycles: float = 2500  # to wake the thread pool and wait for it
    # For a tile to get its sums back from L1, L2, L3 or memory, with nothing else to do meanwhile.
    reload_cycles: tuple[float, ...] = (20, 40, 170, 300)
    run_start_bytes: float = 96  # starting on a new run of lines costs as much, since the prefetcher has to find it
    l2_ways: int = 8
    l2_way_bytes: int = 1 << 16  # rows that crowd into few sets of the L2 cache overflow the L1 cache anyway

    # A GPU's figures are estimates, and have not been fitted to any device.
    launch_seconds: float = 3e-6
    memory_latency_seconds: float = 5e-7
    l2_speedup: float = 3  # over the bandwidth of its memory
    sector_bytes: int = 32  # the least that one access moves
    busy_threads: int = 512  # that keep a multiprocessor issuing, with one instruction of each in flight
    resident_blocks: int = 32  # the most on one multiprocessor

    def measured(self, figures: dict[str, float]) -> "Calibration":
        """Each figure is doubled or halved, up to twice, as long as that does not take it past its measurement.

        So it changes only on a device that is at least twice as fast or as slow. The steps are coarse so that a
        timer's noise seldom changes the model's first choice.
        """
        changed = self
        for name, value in figures.items():
            doublings = min(max(int(log2(value / getattr(self, name))), -_MOST_DOUBLINGS), _MOST_DOUBLINGS)
            changed = replace(changed, **{name: getattr(self, name) * 2**doublings})
        return changed


TYPICAL = Calibration()
