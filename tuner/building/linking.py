"""A network's candidate, from the bundles of its kernels."""

from collections.abc import Sequence

from compiler.codegen import Generated
from compiler.codegen.network import link
from compiler.machine import Machine
from compiler.network import Network
from tilewright.bundle import Bundle
from tuner.measure.bench import Candidate


def linked(network: Network, bundles: Sequence[bytes], machine: Machine, threads: int) -> Candidate:
    """It has the very sources that were checked and timed. Its schedule lists theirs."""
    kernels = [Bundle.read(bundle) for bundle in bundles]
    code = [Generated(kernel.file("source").decode(), "", kernel.manifest) for kernel in kernels]
    steps = [{"kernel": name, "steps": k.schedule} for name, k in zip(network.definitions, kernels, strict=True)]
    return Candidate(steps, link(network, code, machine, threads))
