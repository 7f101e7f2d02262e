"""Checks Hexagon kernels under the simulator, and counts their packets."""

from collections.abc import Callable, Sequence

from tilewright.bundle import Bundle
from tilewright.hexagon import Run, Simulator, SimulatorError
from tilewright.sizes import Values
from tilewright.tensors import Array
from tuner.measure import timing
from tuner.measure.harness import JUNK, KernelHarness
from tuner.measure.instance import Instance
from tuner.records import Cost, Measurement, TrialState
from tuner.reference import Sample
from tuner.targets.hexagon.device import UNIT
from tuner.targets.hexagon.limits import seconds_for_a_run


class SimulatorHarness(KernelHarness[Simulator]):
    unit = UNIT

    def load(self, bundle: Bundle) -> Simulator:
        return Simulator(bundle)

    def check(
        self, kernel: Simulator, instance: Instance, sample: Sample, at_end: bool, to_beat: float | None
    ) -> Measurement:
        simulator = kernel.at(instance.values)
        try:
            run = _run(simulator, sample.inputs, at_end, self.seconds_for_a_call(to_beat))
        except SimulatorError as error:
            return Measurement(TrialState.crashed, error=str(error))
        results = [spec.to_logical(output) for spec, output in zip(simulator.outputs, run.outputs, strict=True)]
        if fault := run.damage or sample.mismatch(instance.program, results):
            return Measurement(TrialState.wrong, error=fault)
        return Measurement(TrialState.succeeded, Cost(run.packets, UNIT))

    def caller(self, kernel: Simulator, values: Values, inputs: Callable[[int], Array], limit: float) -> timing.Run:
        arrays = [inputs(position) for position in range(len(kernel.inputs))]
        return lambda calls: calls * _run(kernel.at(values), arrays, False, limit).packets

    def seconds_for_a_call(self, to_beat: float | None) -> float:
        return seconds_for_a_run(self.program, to_beat)


def _run(simulator: Simulator, arrays: Sequence[Array], at_end: bool, seconds: float) -> Run:
    pairs = zip(simulator.inputs, arrays, strict=True)
    inputs = [spec.to_physical(array, into=spec.filled_with(JUNK[not at_end])) for spec, array in pairs]
    return simulator.run(inputs, JUNK[at_end], at_end, seconds)
