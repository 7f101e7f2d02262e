"""A trial runs the sample on which drift shows."""

from tests.tuner.measure.planted import candidate, followed_by, results
from tuner.records import KernelTask, TrialState
from tuner.targets.cpu.bench import CpuBench

TOTAL = KernelTask("def total(X: f32[100003]):\n    Y[()] = sum[k:100003](X[k])\n    return Y")
ONE_CHAIN = "float y = 0; for (int k = 0; k < 100003; k++) y += ((float *)args[0])[k]; *(float *)args[1] = y;"


def test_a_kernel_that_drifts_is_wrong():
    with CpuBench() as bench:
        right, drifting = results(bench, TOTAL, [candidate(TOTAL), followed_by(candidate(TOTAL), ONE_CHAIN)])
    assert right.state is TrialState.succeeded
    assert drifting.state is TrialState.wrong and "flat inputs" in drifting.error
