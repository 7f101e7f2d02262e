"""Checks and times kernels on a GPU. A fault or a hang ends this process, and the driver's state with it."""

from collections.abc import Callable
from functools import cache
from itertools import cycle, islice
from pathlib import Path

from tilewright.bundle import Bundle
from tilewright.gpu.driver import DeviceError
from tilewright.gpu.launcher import Launcher
from tilewright.sizes import Values
from tilewright.tensors import Array
from tuner.measure import limits, timing
from tuner.measure.guarded_launch import COMPILING_SECONDS, guarded_launch
from tuner.measure.harness import JUNK, Harness, KernelHarness
from tuner.measure.instance import Instance
from tuner.model_check.choice import model_harness
from tuner.records import Cost, Measurement, ModelTask, Task, TrialState
from tuner.reference import Sample

_CALL_FRAME_BYTES = 64  # a library function such as sin may use this much local memory without it being a spill
_MOST_COPIES = 64


class GpuHarness(KernelHarness[Launcher]):
    _is_first_launch = True

    @classmethod
    def for_task(cls, task: Task, folder: Path) -> Harness:
        return model_harness(task, folder) if isinstance(task, ModelTask) else super().for_task(task, folder)

    def load(self, bundle: Bundle) -> Launcher:
        self._is_first_launch = True
        with limits.time_limit(COMPILING_SECONDS):
            return Launcher(bundle)

    def check(
        self, kernel: Launcher, instance: Instance, sample: Sample, at_end: bool, to_beat: float | None
    ) -> Measurement:
        if to_beat is not None and kernel.spilled_bytes > _CALL_FRAME_BYTES:
            return Measurement(TrialState.build_failed, error=f"each thread spills {kernel.spilled_bytes} bytes")
        limit = self._with_compiling(kernel, self.seconds_for_a_call(to_beat))
        try:
            seconds, results = guarded_launch(kernel.at(instance.values), sample.inputs, JUNK[at_end], limit)
        except DeviceError as error:
            return Measurement(TrialState.crashed, error=str(error))
        fault = results if isinstance(results, str) else sample.mismatch(instance.program, results)
        return Measurement(TrialState.wrong, error=fault) if fault else Measurement(TrialState.succeeded, Cost(seconds))

    def _with_compiling(self, launcher: Launcher, limit: float) -> float:
        """With sizes that vary, any call may be the first to make some launch."""
        may_compile = not launcher.driver.description.instructions and (self._is_first_launch or self.program.sizes)
        self._is_first_launch = False
        return limit + COMPILING_SECONDS if may_compile else limit

    def caller(self, kernel: Launcher, values: Values, inputs: Callable[[int], Array], limit: float) -> timing.Run:
        """Calls rotate among copies of the arguments, so that none finds its own in the device's cache."""
        launcher = kernel.at(values)
        driver, sizes = launcher.driver, launcher.sizes[:-2]
        arrays = [spec.to_physical(inputs(position)) for position, spec in enumerate(launcher.inputs)]
        scratch = [driver.allocate(size) for size in launcher.sizes[-2:]]
        copies = min(-(-2 * driver.description.limits["l2_bytes"] // max(sum(sizes), 1)), _MOST_COPIES) or 1
        sets = [[*map(driver.allocate, sizes), *scratch] for _ in range(copies)]
        for memories in sets:
            for memory, array in zip(memories, arrays, strict=False):
                driver.upload(memory, 0, array)
        launcher.start("prepare", sets[0])
        timer = cache(lambda count: launcher.timer(list(islice(cycle(sets), count))))

        def run(calls: int, allowed: float = limit) -> float:
            together = min(calls, _MOST_COPIES)
            rounds = calls // together
            with limits.time_limit(allowed):
                return timer(together)(rounds) * calls / (rounds * together)

        run(1, self._with_compiling(launcher, limit))
        return run
