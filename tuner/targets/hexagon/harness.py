"""Checks Hexagon kernels under the simulator, and counts their packets."""

import subprocess

from tilewright.bundle import Bundle
from tilewright.hexagon import Run, Simulator, SimulatorError
from tuner.measure.harness import JUNK, KernelHarness
from tuner.records import Cost, Measurement, TrialState
from tuner.reference import Sample
from tuner.targets.hexagon.device import UNIT
from tuner.targets.hexagon.limits import seconds_for_a_run


class SimulatorHarness(KernelHarness):
    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        """The count is that of the first sample, since branches and divisions make it depend on the data."""
        simulator, samples, counts = Simulator(Bundle.read(bundle)), self.samples(extra_roundings), []
        for position, sample in enumerate(samples):
            try:
                run = self._run(simulator, sample, position > 0, to_beat)
            except subprocess.TimeoutExpired:
                return Measurement(TrialState.timed_out, error="the simulation ran past its time limit")
            except SimulatorError as error:
                return Measurement(TrialState.crashed, error=str(error))
            results = [spec.to_logical(output) for spec, output in zip(simulator.outputs, run.outputs, strict=True)]
            if fault := run.damage or sample.mismatch(self.program, results):
                return Measurement(TrialState.wrong, error=fault)
            counts.append(run.packets)
        return Measurement(TrialState.succeeded, Cost(counts[0], UNIT))

    def round(self, bundle: bytes, budget: float) -> float:
        return self._run(Simulator(Bundle.read(bundle)), self.samples(0)[0], False, None).packets

    def _run(self, simulator: Simulator, sample: Sample, at_end: bool, to_beat: float | None) -> Run:
        inputs = [
            spec.to_physical(array, into=spec.filled_with(JUNK[not at_end]))
            for spec, array in zip(simulator.inputs, sample.inputs, strict=True)
        ]
        return simulator.run(inputs, JUNK[at_end], at_end, seconds_for_a_run(self.program, to_beat))
