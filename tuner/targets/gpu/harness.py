"""Checks and times kernels on a GPU. A fault or a hang ends this process, and the driver's state with it."""

from collections.abc import Callable, Iterator
from itertools import cycle, islice

import numpy as np

from tilewright.bundle import Bundle
from tilewright.gpu.driver import DeviceError, DeviceObject
from tilewright.gpu.launcher import Launcher
from tilewright.sizes import Values
from tilewright.tensors import Array
from tuner.measure import limits, timing
from tuner.measure.harness import JUNK, KernelHarness
from tuner.measure.instance import Instance
from tuner.records import Cost, Measurement, TrialState
from tuner.reference import Sample

_MARGIN = 4096
_CALL_FRAME_BYTES = 64  # a library function such as sin may use this much local memory without it being a spill
_MOST_COPIES = 64
_COMPILING_SECONDS = 60  # an OpenCL platform may finish its work at the first launch


class GpuHarness(KernelHarness[Launcher]):
    _is_first_launch = True

    def load(self, bundle: Bundle) -> Launcher:
        self._is_first_launch = True
        with limits.time_limit(_COMPILING_SECONDS):
            return Launcher(bundle)

    def check(
        self, kernel: Launcher, instance: Instance, sample: Sample, at_end: bool, to_beat: float | None
    ) -> Measurement:
        if to_beat is not None and kernel.spilled_bytes > _CALL_FRAME_BYTES:
            return Measurement(TrialState.build_failed, error=f"each thread spills {kernel.spilled_bytes} bytes")
        limit = self._with_compiling(kernel, self.seconds_for_a_call(to_beat))
        try:
            seconds, results = self._run_once(kernel.at(instance.values), sample, JUNK[at_end], JUNK[not at_end], limit)
        except DeviceError as error:
            return Measurement(TrialState.crashed, error=str(error))
        fault = results if isinstance(results, str) else sample.mismatch(instance.program, results)
        return Measurement(TrialState.wrong, error=fault) if fault else Measurement(TrialState.succeeded, Cost(seconds))

    def _with_compiling(self, launcher: Launcher, limit: float) -> float:
        """With sizes that vary, any call may be the first to make some launch."""
        may_compile = not launcher.driver.description.instructions and (self._is_first_launch or self.program.sizes)
        self._is_first_launch = False
        return limit + _COMPILING_SECONDS if may_compile else limit

    def _run_once(
        self, launcher: Launcher, sample: Sample, junk: int, other_junk: int, limit: float
    ) -> tuple[float, list[Array] | str]:
        """Gives the results, or else a stray write. Junk lies all round each memory, and other junk round inputs."""
        driver, specs, count = launcher.driver, launcher.inputs + launcher.outputs, len(launcher.inputs)
        images = [
            np.full(size + 2 * _MARGIN, junk if n >= count else other_junk, np.uint8)
            for n, size in enumerate(launcher.sizes)
        ]
        tensors = [
            image[_MARGIN:-_MARGIN].view(spec.dtype).reshape(spec.physical_shape)
            for spec, image in zip(specs, images, strict=False)
        ]
        for spec, array, tensor in zip(specs, sample.inputs, tensors, strict=False):
            spec.to_physical(array, into=tensor)
        wholes = [driver.allocate(image.size) for image in images]
        for whole, image in zip(wholes, images, strict=True):
            driver.upload(whole, 0, image)
        memories = [driver.view(whole, _MARGIN, size) for whole, size in zip(wholes, launcher.sizes, strict=True)]
        with limits.time_limit(limit):
            driver.seconds(lambda: launcher.start("prepare", memories))
            seconds = driver.seconds(lambda: launcher.start("run", memories))
        names = [*(spec.name for spec in specs), "the packed constants", "the workspace"]
        for position, (name, whole, image) in enumerate(zip(names, wholes, images, strict=True)):
            driver.download(whole, 0, after := np.empty_like(image))
            if position >= count:
                image[_MARGIN:-_MARGIN] = after[_MARGIN:-_MARGIN]
            if not np.array_equal(image, after):
                return seconds, f"it wrote {'outside' if position >= count else 'to'} {name}"
        results = [spec.to_logical(tensor) for spec, tensor in zip(launcher.outputs, tensors[count:], strict=True)]
        return seconds, results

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
        rotation: Iterator[list[DeviceObject]] = cycle(sets)

        def run(calls: int, allowed: float = limit) -> float:
            def work() -> None:
                for memories in islice(rotation, calls):
                    launcher.start("run", memories)

            with limits.time_limit(allowed):
                return driver.seconds(work)

        run(1, self._with_compiling(launcher, limit))
        return run
