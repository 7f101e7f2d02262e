"""What to build without a search."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import compiler
from compiler.codegen import Generated
from compiler.errors import ScheduleError
from compiler.ir.program import Program
from compiler.narrowing import narrowed
from compiler.ranges import ranges_of
from compiler.schedule.cases import Case, joined
from compiler.targets import TARGETS
from tuner.records import Candidate, Device, KernelTask, Trial
from tuner.search import Guidance, Proposal, Search
from tuner.search.shared_packing import SharedPacking
from tuner.targets.table import space_and_model

_FAR_BELOW = 8  # typical values that are this many times below the end of their range get a case of their own


@dataclass(frozen=True)
class Lowered:
    proposal: Proposal
    candidate: Candidate
    digest: str


def source_digest(code: Generated) -> str:
    """A hash of the code that ignores the user's names. The printer ends each of those in an underscore."""
    numbers: dict[str, int] = {}
    source = code.source.replace(code.symbol, "") + str(code.manifest.get("launches", ""))
    plain = re.sub(r"\b[A-Za-z]\w*_\b", lambda name: f"${numbers.setdefault(name[0], len(numbers))}", source)
    return hashlib.sha256(plain.encode()).hexdigest()


def first_choices(task: KernelTask, device: Device, seed: int, seeds: list[Trial]) -> Iterator[Lowered]:
    """Best first by the analytic model, and last the default schedule."""
    program = task.program()

    def favourites(part: Program) -> Iterator[Proposal]:
        return Search(*space_and_model(part, task, device), seed, seeds, guidance=Guidance.analytic).first_choices()

    proposals, typical = favourites(program), {name: each.typical for name, each in ranges_of(task.params).items()}
    small = {
        size.name: (size.low, max(typical[size.name]))
        for size in program.sizes
        if typical.get(size.name) and 0 < _FAR_BELOW * max(typical[size.name]) <= size.high
    }
    best = list(islice(proposals, 1))
    if best and small and TARGETS[task.target].has_cases:
        packing, rest = SharedPacking(program, best[0].schedule), Case({}, best[0].schedule)
        cases = (Case(small, packing.applied_to(own.schedule)) for own in favourites(narrowed(program, small)))
        best[:0] = (Proposal(joined([case, rest])) for case in islice(cases, 1))
    for proposal in chain(best, proposals, [None]):
        with suppress(ScheduleError):
            proposal = proposal or Proposal(compiler.resolve_schedule(program, "injective", task.target, task.rewrites))
            code = compiler.generate(program, proposal.schedule, device.machine, task.threads)
            yield Lowered(proposal, Candidate(proposal.schedule, code), source_digest(code))
