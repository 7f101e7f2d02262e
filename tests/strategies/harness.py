"""Compiles pairs of a definition and a schedule, many to a library, and compares their results with the reference."""

import json
import re
import subprocess
import traceback
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from math import prod
from pathlib import Path

import numpy as np

from compiler import generate
from compiler.errors import DefinitionError, ScheduleError
from compiler.frontend import parse
from compiler.machine import MACHINES
from compiler.rewrites import extra_roundings_of
from compiler.schedule.cases import cases_of
from tests.strategies.definitions import long_sum, random_definition
from tests.strategies.ranges import SizePicker
from tests.strategies.schedules import random_cases, random_schedule
from tilewright.tensors import TensorSpec
from tuner.building.toolchain import BuildError, build_library
from tuner.records import Candidate, KernelTask
from tuner.reference import UncheckableError, draw_samples, expect, widened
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
    sizes: list = field(default_factory=lambda: [{}])  # for each call, the values of the parameters that are ranges

    @property
    def program(self):
        return _parsed(self.source, json.dumps(self.params))

    def __str__(self):
        steps = "".join(f"  {json.dumps(step)}\n" for step in self.schedule)
        return f"{self.source.rstrip()}\n{self.params}, {self.threads} threads, {self.machine}, {self.build}\n{steps}"

    def to_json(self):
        return json.dumps(asdict(self))


def random_pairs(rng, schedules, integers=False, long=False, ranged=False, cases=True):
    """One checkable definition under several schedules. A schedule that broke the compiler is kept as it stood."""
    while True:
        source, params = long_sum(rng, ranged) if long else random_definition(rng, integers, ranged)
        largest = {name: value["max"] if isinstance(value, dict) else value for name, value in params.items()}
        try:
            _samples(source, json.dumps(largest))
            break
        except UncheckableError:
            continue
    program, picker, pairs = _parsed(source, json.dumps(params)), SizePicker(rng, params), []
    for _ in range(schedules):
        boxes = picker.boxes() if ranged and cases else [{}]
        try:
            steps = random_cases(rng, program, boxes) if ranged else random_schedule(rng, program)
        except Exception as error:
            if not hasattr(error, "steps") or not _breaks_the_compiler(program, error.steps):
                raise
            steps = error.steps
        sizes = picker.sizes(boxes, [step["factor"] for step in steps if step["op"] == "split"]) if ranged else [{}]
        pairs.append(Pair(source, params, steps, rng.choice((1, 2, 2, 3, 5)), sizes=sizes))
    return pairs


class Harness:
    def __init__(self, folder):
        self._folder = Path(folder)

    def faults(self, pairs):
        """For each pair, what is wrong or None. All have the same machine and build."""
        found, codes = [None] * len(pairs), {}
        for position, pair in enumerate(pairs):
            code = _generated(pair.program, pair.schedule, MACHINES[pair.machine], pair.threads)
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
        """Drop every size, case and step that the fault does not need."""

        def attempt(**changes):
            nonlocal pair, fault
            smaller = replace(pair, **changes)
            if smaller != pair and (other := self.faults([smaller])[0]) and kind_of(other) == kind_of(fault):
                pair, fault = smaller, other

        for sizes in pair.sizes:
            if _at(sizes) and fault.endswith(_at(sizes)):
                attempt(sizes=[sizes])
        attempt(schedule=[])
        for case in cases_of(pair.program, pair.schedule):
            attempt(schedule=case.steps)
        attempt(threads=1)
        for position in reversed(range(len(pair.schedule))):
            attempt(schedule=pair.schedule[:position] + pair.schedule[position + 1 :])
        return pair, fault

    def _run(self, pair, manifest, library, symbol):
        calls, requests = [], []
        for sizes in pair.sizes:
            try:
                program, samples = _reference(pair, sizes)
            except DefinitionError as error:
                return f"accepted only as a range: {error}{_at(sizes)}"
            values = tuple(sizes[size.name] for size in pair.program.sizes)
            inputs, outputs = ([TensorSpec.of(e).at(values) for e in manifest[side]] for side in ("inputs", "outputs"))
            tensors = [*program.inputs, *(program.tensors[name] for name in program.outputs)]
            for spec, tensor in zip(inputs + outputs, tensors, strict=True):
                if (spec.shape, spec.dtype) != (tensor.shape, _dtype(tensor)):
                    return f"wrong interface: {spec.name} is {spec.dtype}{spec.shape}, expected {tensor}{_at(sizes)}"
            calls += [(sizes, program, sample, outputs) for sample in samples]
            requests += [_request(manifest, values, inputs, outputs, sample) for sample in samples]
        command = [self._driver(pair.build == "asan"), library, symbol]
        try:
            reply = subprocess.run(command, input=b"".join(requests), capture_output=True, timeout=60)
        except subprocess.TimeoutExpired:
            return "crashed: it hung"
        offset = 0
        for sizes, program, sample, outputs in calls:
            if offset == len(reply.stdout):
                return f"crashed: status {reply.returncode}\n{reply.stderr.decode(errors='replace')[:600]}{_at(sizes)}"
            results, offset = [], offset + 1
            for spec in outputs:
                physical = np.frombuffer(reply.stdout, spec.dtype, prod(spec.physical_shape), offset)
                results.append(spec.to_logical(physical.reshape(spec.physical_shape)))
                offset += physical.nbytes
            if mismatch := sample.mismatch(program, results):
                return f"wrong: {mismatch}{_at(sizes)}"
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
        device, program = self._bench.device, pairs[0].program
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


@lru_cache(256)
def _parsed(source, params):
    return parse(source, json.loads(params))


@lru_cache(256)
def _samples(source, params):
    return draw_samples(_parsed(source, params))


def _reference(pair, sizes):
    """The program and its samples at these sizes. It is parsed with plain numbers, so it owes nothing to ranges."""
    params = json.dumps(pair.params | sizes)
    program = _parsed(pair.source, params)
    try:
        samples = _samples(pair.source, params)
    except UncheckableError:  # such as the mean of nothing, which must still stay inside its buffers
        samples = [expect(program, [np.ones(tensor.shape, _dtype(tensor)) for tensor in program.inputs])]
    extra_roundings = extra_roundings_of(pair.schedule)
    return program, [widened(program, sample, extra_roundings) for sample in samples] if extra_roundings else samples


def _dtype(tensor):
    return TensorSpec.of({"name": "", "dtype": tensor.dtype.value, "shape": [], "const": False, "layout": None}).dtype


def _at(sizes):
    return f"\nat {json.dumps(sizes)}" if sizes else ""


def _request(manifest, values, inputs, outputs, sample):
    """One call, as driver.c reads it."""
    parts = [_words(manifest["packed_bytes"], manifest["workspace_bytes"], len(inputs + outputs) + bool(values))]
    for spec, array in zip(inputs, sample.inputs, strict=True):
        parts += [_header(spec, spec.const), spec.to_physical(array, into=spec.filled_with(0xFF)).tobytes()]
    parts += [_header(spec, 2) for spec in outputs]
    return b"".join(parts) + (_words(0, False, 1, 8 * len(values), 8, *values) if values else b"")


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
