"""Checks and times kernels on a GPU. A fault or a hang ends this process, and the driver's state with it."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from tilewright.bundle import Bundle
from tilewright.gpu.driver import DeviceError, DeviceObject
from tilewright.gpu.launcher import Launcher
from tuner.measure import limits, timing
from tuner.measure.harness import JUNK, KernelHarness
from tuner.records import Cost, Measurement, TrialState
from tuner.reference import Sample

_MARGIN = 4096
_CALL_FRAME_BYTES = 64  # a library function such as sin may use this much local memory without it being a spill
_MOST_COPIES = 64
_COMPILING_SECONDS = 60  # an OpenCL platform may finish its work at the first launch


class GpuHarness(KernelHarness):
    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        with limits.time_limit(_COMPILING_SECONDS):
            launcher = Launcher(Bundle.read(bundle))
        if to_beat is not None and launcher.spilled_bytes > _CALL_FRAME_BYTES:
            return Measurement(TrialState.build_failed, error=f"each thread spills {launcher.spilled_bytes} bytes")
        samples, limit = self.samples(extra_roundings), limits.seconds_for_a_call(self.program, to_beat)
        first_limit = limit + _COMPILING_SECONDS * (not launcher.driver.description.instructions)
        try:
            for position, sample in enumerate(samples):
                junk, allowed = (JUNK[::-1], limit) if position else (JUNK, first_limit)
                seconds, fault = self._check(launcher, sample, *junk, allowed)
                if fault:
                    return Measurement(TrialState.wrong, error=fault)
            if timing.has_lost(seconds, to_beat):
                return Measurement(TrialState.succeeded, Cost(seconds))
            return Measurement(TrialState.succeeded, timing.trial_cost(self._rotating(launcher, limit), to_beat))
        except DeviceError as error:
            return Measurement(TrialState.crashed, error=str(error))

    def round(self, bundle: bytes, budget: float) -> float:
        limit = limits.seconds_for_a_call(self.program, None) + _COMPILING_SECONDS
        run = self._rotating(Launcher(Bundle.read(bundle)), limit)
        run(1)
        return timing.round_seconds(run, budget)

    def _check(
        self, launcher: Launcher, sample: Sample, junk: int, other_junk: int, limit: float
    ) -> tuple[float, str | None]:
        """Run once, with junk all round each memory. Inputs lie in the other junk, and must be left as they are."""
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
        return seconds, sample.mismatch(self.program, results)

    def _rotating(self, launcher: Launcher, limit: float) -> timing.Run:
        """Calls rotate among copies of the arguments, so that none finds its own in the device's cache."""
        driver, sizes = launcher.driver, launcher.sizes[:-2]
        inputs = [
            spec.to_physical(array) for spec, array in zip(launcher.inputs, self.samples(0)[0].inputs, strict=True)
        ]
        scratch = [driver.allocate(size) for size in launcher.sizes[-2:]]
        copies = min(-(-2 * driver.description.limits["l2_bytes"] // max(sum(sizes), 1)), _MOST_COPIES) or 1
        sets = [[*map(driver.allocate, sizes), *scratch] for _ in range(copies)]
        for memories in sets:
            for memory, array in zip(memories, inputs, strict=False):
                driver.upload(memory, 0, array)
        launcher.start("prepare", sets[0])
        rotation: Iterator[list[DeviceObject]] = cycle(sets)

        def run(calls: int) -> float:
            def work() -> None:
                for memories in islice(rotation, calls):
                    launcher.start("run", memories)

            with limits.time_limit(limit):
                return driver.seconds(work)

        return run
