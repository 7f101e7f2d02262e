"""Compiles pairs of a definition and a schedule, many to a library, and compares their results with the reference."""

import json
import re
import subprocess
import traceback
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import groupby
from math import prod
from pathlib import Path

import numpy as np

from compiler import generate
from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.machine import MACHINES
from compiler.rewrites import extra_roundings_of
from tests.strategies.definitions import long_sum, random_definition
from tests.strategies.schedules import random_schedule
from tilewright.tensors import TensorSpec
from tuner.building.toolchain import BuildError, build_library
from tuner.records import Candidate, KernelTask
from tuner.reference import UncheckableError, draw_samples, widened
from tuner.targets.cpu.host import host_machine

# A compiler, where None is the bundled clang, and its flags.
BUILDS = {
    "gcc -O0": ("gcc", ["-O0"]),
    "gcc -O1": ("gcc", ["-O1"]),
    "clang -O1": (None, ["-O1"]),
    "clang -O2": (None, []),
    "asan": ("gcc", ["-O0", "-fsanitize=address"]),
}
RUNNABLE = [name for name, machine in MACHINES.items() if set(machine.features) <= set(host_machine().features)]


@dataclass(frozen=True)
class Pair:
    source: str
    params: dict
    schedule: list
    threads: int = 1
    machine: str = RUNNABLE[-1]
    build: str = "gcc -O0"

    def __str__(self):
        steps = "".join(f"  {json.dumps(step)}\n" for step in self.schedule)
        return f"{self.source.rstrip()}\n{self.params}, {self.threads} threads, {self.machine}, {self.build}\n{steps}"

    def to_json(self):
        return json.dumps(asdict(self))


def random_pairs(rng, schedules, integers=False, long=False):
    """One checkable definition under several schedules. A schedule that broke the compiler is kept as it stood."""
    while True:
        source, params = long_sum(rng) if long else random_definition(rng, integers)
        try:
            program, _ = _reference(source, json.dumps(params))
            break
        except UncheckableError:
            continue
    pairs = []
    for _ in range(schedules):
        try:
            steps = random_schedule(rng, program)
        except Exception as error:
            if not _breaks_the_compiler(program, error.steps):
                raise
            steps = error.steps
        pairs.append(Pair(source, params, steps, rng.choice((1, 2, 2, 3, 5))))
    return pairs


class Harness:
    def __init__(self, folder):
        self._folder = Path(folder)

    def faults(self, pairs):
        """For each pair, what is wrong or None. All have the same machine and build."""
        found, codes = [None] * len(pairs), {}
        for position, pair in enumerate(pairs):
            program, _ = _reference(pair.source, json.dumps(pair.params))
            code = _generated(program, pair.schedule, MACHINES[pair.machine], pair.threads)
            (found if isinstance(code, str) else codes)[position] = code
        if not codes:
            return found
        library, sources = self._folder / "kernels.so", {}
        for position, code in codes.items():
            renames = [f"#define {code.manifest['symbol']}_{f} pair{position}_{f}\n" for f in ("prepare", "run")]
            sources[f"pair{position}.c"] = "".join(renames) + code.source
        try:
            build_library(sources, library, MACHINES[pairs[0].machine], *BUILDS[pairs[0].build], timeout=600)
        except BuildError as error:
            if len(pairs) > 1:
                return [fault for pair in pairs for fault in self.faults([pair])]
            return [f"did not build: {str(error)[:1000]}"]
        for position, code in codes.items():
            found[position] = self._run(pairs[position], code.manifest, library, f"pair{position}")
        return found

    def shrunk(self, pair, fault):
        """Drop every step that the fault does not need."""

        def attempt(**changes):
            nonlocal pair, fault
            smaller = replace(pair, **changes)
            if smaller != pair and (other := self.faults([smaller])[0]) and kind_of(other) == kind_of(fault):
                pair, fault = smaller, other

        attempt(schedule=[])
        attempt(threads=1)
        for position in reversed(range(len(pair.schedule))):
            attempt(schedule=pair.schedule[:position] + pair.schedule[position + 1 :])
        return pair, fault

    def _run(self, pair, manifest, library, symbol):
        program, samples = _reference(pair.source, json.dumps(pair.params))
        if extra_roundings := extra_roundings_of(pair.schedule):
            samples = [widened(program, sample, extra_roundings) for sample in samples]
        inputs, outputs = ([TensorSpec.of(entry) for entry in manifest[side]] for side in ("inputs", "outputs"))
        for position, sample in enumerate(samples):
            request = _words(manifest["packed_bytes"], manifest["workspace_bytes"], len(inputs + outputs))
            for spec, array in zip(inputs, sample.inputs, strict=True):
                junk = np.full(prod(spec.physical_shape) * spec.dtype.itemsize, 0xFF, np.uint8)
                spec.to_physical(array, into=junk.view(spec.dtype).reshape(spec.physical_shape))
                request += _header(spec, spec.const) + junk.tobytes()
            request += b"".join(_header(spec, 2) for spec in outputs)
            command = [self._driver(pair.build == "asan"), library, symbol, str(position % 2)]
            try:
                reply = subprocess.run(command, input=request, capture_output=True, timeout=60)
            except subprocess.TimeoutExpired:
                return "crashed: it hung"
            if reply.returncode:
                return f"crashed: status {reply.returncode}\n{reply.stderr.decode(errors='replace')[:600]}"
            results, offset = [], 0
            for spec in outputs:
                physical = np.frombuffer(reply.stdout, spec.dtype, prod(spec.physical_shape), offset)
                results.append(spec.to_logical(physical.reshape(spec.physical_shape)))
                offset += physical.nbytes
            if mismatch := sample.mismatch(program, results):
                return f"wrong: {mismatch}"
        return None

    def _driver(self, sanitised):
        path = self._folder / f"driver{int(sanitised)}"
        if not path.exists():
            flags = ["-fsanitize=address"] if sanitised else []
            source = Path(__file__).with_name("driver.c")
            subprocess.run(["gcc", "-O1", *flags, source, "-o", path, "-ldl", "-pthread"], check=True)
        return path


class BenchHarness(Harness):
    """For the other targets, whose bench builds and checks each pair as it does a trial."""

    def __init__(self, bench):
        self._bench = bench

    def faults(self, pairs):
        return [
            fault for _, group in groupby(pairs, key=lambda pair: pair.source) for fault in self._faults(list(group))
        ]

    def _faults(self, pairs):
        device, (program, _) = self._bench.device, _reference(pairs[0].source, json.dumps(pairs[0].params))
        found, candidates = [None] * len(pairs), {}
        for position, pair in enumerate(pairs):
            code = _generated(program, pair.schedule, device.machine, 1)
            if not isinstance(code, str):
                candidates[position] = Candidate(pair.schedule, code)
            elif "the device's limit" not in code:
                found[position] = code
        task = KernelTask(pairs[0].source, pairs[0].params, device.target)
        for number, result in self._bench.measure(task, candidates.values(), None, lambda: False):
            found[list(candidates)[number]] = result.error and f"{result.state}: {result.error}"
        return found


def _generated(program, schedule, machine, threads):
    """The code, or the fault."""
    try:
        return generate(program, schedule, machine, threads)
    except ScheduleError as error:
        return f"refused: {error}"
    except Exception as error:
        return f"raised: {type(error).__name__}\n{''.join(traceback.format_exception(error, limit=-3))}"


def kind_of(fault):
    return re.match(r"raised: \w+|[^:]*", fault)[0]


@lru_cache(64)
def _reference(source, params):
    program = parse(source, json.loads(params))
    return program, draw_samples(program)


def _breaks_the_compiler(program, steps):
    try:
        generate(program, steps, host_machine(), 1)
    except Exception as error:
        return not isinstance(error, ScheduleError)
    return False


def _words(*numbers):
    return np.array(numbers, np.int64).tobytes()


def _header(spec, role):
    item = spec.dtype.itemsize
    return _words(role, bool(spec.table_shape), prod(spec.table_shape), prod(spec.block_shape) * item, item)
