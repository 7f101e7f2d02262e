"""Makes the candidate for a whole model from the bundles of its kernels."""

from collections.abc import Sequence
from dataclasses import replace

from compiler.codegen import Generated
from compiler.codegen.network import WEIGHTS_FILE, link
from compiler.machine import Machine
from compiler.network import Network
from tilewright.bundle import Bundle
from tuner.records import Candidate


def unbundled(bundle: bytes) -> Candidate:
    """A kernel's schedule, and the very source that was checked and timed."""
    kernel = Bundle.read(bundle)
    return Candidate(kernel.schedule, Generated(kernel.file("source").decode(), "", kernel.manifest.fields))


def linked(
    network: Network, weights: tuple[str, int], kernels: Sequence[Candidate], machine: Machine, threads: int
) -> Candidate:
    """`weights` are the SHA-256 and the size of the weights. The candidate names them, but does not hold them."""
    sha256, size = weights
    code = link(network, size, [kernel.code for kernel in kernels], machine, threads)
    steps = [{"kernel": name, "steps": k.schedule} for name, k in zip(network.definitions, kernels, strict=True)]
    return Candidate(steps, replace(code, manifest=code.manifest | {"files": {WEIGHTS_FILE: sha256}}))
