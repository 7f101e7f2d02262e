"""The bench of the Hexagon simulator. Its counts are exact, so runs share the cores and are not repeated."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue

from compiler.codegen import Generated
from tuner.measure.local import Build, LocalBench, wait_for
from tuner.measure.processor_lock import processor_lock
from tuner.measure.runner import Failure, Runner
from tuner.processes.stopping import Stop, Stopped
from tuner.records import Cost, Device, Measurement, Task
from tuner.targets.hexagon.device import local_device
from tuner.targets.hexagon.harness import SimulatorHarness
from tuner.targets.hexagon.toolchain import build_command


class SimulatorBench(LocalBench):
    harness = SimulatorHarness

    @cached_property
    def device(self) -> Device:
        return local_device()

    def compare(self, task: Task, bundles: Sequence[bytes], seconds: float, stop: Stop) -> list[Cost | None]:
        costs: list[Cost | None] = [None] * len(bundles)
        with suppress(Stopped), processor_lock(stop, exclusive=False):
            for position, bundle in enumerate(bundles):
                with suppress(Failure):
                    costs[position] = self._runner.ask(task, self._sample_folder(task), "round", (bundle, 0), stop)
        return costs

    def close(self) -> None:
        for runner in vars(self).pop("_runners", ()):
            runner.retire()
        super().close()

    @cached_property
    def _runners(self) -> list[Runner]:
        return [self._runner, *(Runner(self._nursery.folder, self.harness) for _ in range(self.width - 1))]

    def _build_command(self, code: Generated, output: Path) -> list[str]:
        return build_command(code, output)

    def _trials(
        self, task: Task, folder: Path, builds: list[Build], to_beat: float | None, stop: Stop
    ) -> Iterator[Measurement]:
        abandoned, idle = threading.Event(), SimpleQueue[Runner]()
        for runner in self._runners:
            idle.put(runner)

        def trial(built: Build) -> Measurement:
            runner = idle.get()
            try:
                with processor_lock(abandoned.is_set, exclusive=False) as turn:
                    watch = self._giving_way(turn, runner, abandoned.is_set)
                    return self._trial(runner, task, folder, built, to_beat, watch)
            finally:
                idle.put(runner)

        with ThreadPoolExecutor(len(self._runners)) as pool:
            try:
                for future in [pool.submit(trial, built) for built in builds]:
                    wait_for([future], stop)
                    yield future.result()
            finally:
                abandoned.set()
