"""Makes the candidate for a whole model from the bundles of its kernels."""

from collections.abc import Sequence
from dataclasses import replace

from compiler.codegen import Generated
from compiler.codegen.network import WEIGHTS_FILE, link
from compiler.codegen.network_launches import link_launches
from compiler.machine import Machine
from compiler.network import Network
from compiler.targets import TARGETS
from tilewright.bundle import Bundle
from tuner.records import Candidate


def unbundled(bundle: bytes) -> Candidate:
    """A kernel's schedule, and the very source that was checked and timed."""
    kernel = Bundle.read(bundle)
    roles = [role for role in ("binary", "host") if role in kernel.manifest.roles and kernel.manifest.launches]
    built: dict[str, bytes] = {role: kernel.file(role) for role in roles}
    return Candidate(
        kernel.schedule, Generated(kernel.file("source").decode(), "", kernel.manifest.fields, built=built)
    )


def linked(
    network: Network, weights: tuple[str, int], kernels: Sequence[Candidate], machine: Machine, threads: int
) -> Candidate:
    """`weights` are the SHA-256 and the size of the weights. The candidate names them, but does not hold them."""
    sha256, size = weights
    codes, target = [kernel.code for kernel in kernels], TARGETS[machine.target]
    if machine.has_grid:
        code = link_launches(network, size, codes, target.dialect(machine), (target.source_file, target.binary_file))
    else:
        code = link(network, size, codes, machine, threads)
    steps = [{"kernel": name, "steps": k.schedule} for name, k in zip(network.definitions, kernels, strict=True)]
    return Candidate(steps, replace(code, manifest=code.manifest | {"files": {WEIGHTS_FILE: sha256}}))
