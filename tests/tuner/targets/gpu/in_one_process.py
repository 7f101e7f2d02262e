"""Random programs and GPU schedules, all run in this process, so that Oclgrind or the fibers can watch them.

oclgrind --data-races --build-options -cl-opt-disable --log log python -m tests.tuner.targets.gpu.in_one_process
python -m tests.tuner.targets.gpu.in_one_process --pairs 500 --machine sm_90
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import compiler
import tilewright
from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.machine import GPUS
from compiler.schedule import apply_schedule
from compiler.schedule.script import Script
from tests.scheduling import assert_matches_reference, definition, library
from tests.strategies.harness import Pair, random_pairs
from tests.tuner.targets.gpu.emulation import emulated_bundle
from tuner.building.packaging import make_bundle
from tuner.records import KernelTask
from tuner.targets.gpu.rules import GpuSpace

NOTED = ("swizzle", "pipeline", "follow", "cp.async", "ldmatrix", "mma.sync", "tw_shared")


def with_tiles(rng):
    """A product or an attention. Few random definitions have a softmax, or fill a matrix instruction."""
    if rng.random() < 0.3:
        source, _ = library(rng.choice(["attention", "causal_attention"]))
        params = {"B": rng.choice([1, 2]), "L": rng.choice([32, 40, 64, 67]), "D": rng.choice([5, 16, 20])}
        return source.replace("f32[", rng.choice(["f32[", "f16["])), params
    kinds = rng.choice([["f32"] * 2, ["f16"] * 2, ["bf16"] * 2, ["tf32"] * 2, rng.choices(["i8", "u8"], k=2)])
    inputs, factors = [], []
    for name, kind, axes in zip("AB", kinds, (["i", "k"], ["k", "j"]), strict=True):
        rng.shuffle(axes)
        inputs.append(f"{name}: {kind.replace('tf32', 'f32')}[{', '.join(axes).upper()}]")
        factors.append(f"{'tf32' * (kind == 'tf32')}({name}[{', '.join(axes)}])")
    result = rng.choice(["{}", "max({} - j, 0)"]).format(f"sum[k:K]({' * '.join(factors)})")
    params = {
        name: rng.choice(sizes) for name, sizes in {"I": (16, 37, 64), "J": (16, 27, 48), "K": (32, 75, 160)}.items()
    }
    return definition(", ".join(inputs), f"C[i:I, j:J] = {result}", "C"), params


def schedules(rng, machine):
    """A random definition, under a random design and then under random steps with many of its loops bound."""
    if rng.random() < 0.2:
        source, params = with_tiles(rng)
        space = GpuSpace(parse(source, params), machine, 4)
        design = space.design(space.design({}).structural_choices if rng.random() < 0.8 else {}, rng)
        steps = [s for s in space.schedule(design) if s["op"] not in ("swizzle", "pipeline") or rng.random() < 0.9]
        copies = [step["stage"] for step in steps if step["op"] == "swizzle" and rng.random() < 0.5]
        return [
            Pair(source, params, steps + [{"op": "pipeline", "stage": c, "buffers": rng.randint(2, 4)} for c in copies])
        ]
    [pair] = random_pairs(rng, 1)
    program = parse(pair.source, pair.params)
    space = GpuSpace(program, machine, 4)
    script = Script(apply_schedule(program, pair.schedule), list(pair.schedule))
    for name, stage in script.state.scheduled.items():
        for loop in rng.sample(stage.loops, min(len(stage.loops), 3)):
            with suppress(ScheduleError):
                script.add(
                    "bind", name, loop=loop.name, to=f"{rng.choice(['block', 'thread', 'thread'])}.{rng.choice('xyz')}"
                )
    return [Pair(pair.source, pair.params, steps) for steps in (space.schedule(space.design({}, rng)), script.steps)]


def check(pair, machine, folder, used):
    """False if the pair is past the device's limits, or has no whole tile for its instruction."""
    program, task = parse(pair.source, pair.params), KernelTask(pair.source, pair.params)
    try:
        code = compiler.generate(program, pair.schedule, machine, 1)
    except ScheduleError as error:
        assert "the device's limit" in str(error) or error.step == "tensorize"
        return False
    used.update(word for word in NOTED if word in code.source or any(step["op"] == word for step in pair.schedule))
    if machine.target == "cuda":
        bundle = emulated_bundle(code, pair.schedule, task, folder)
    else:
        bundle = make_bundle(code, pair.schedule, task, code.source.encode())
    assert_matches_reference(program, pair.schedule, tilewright.load(bundle))
    return True


def run(pairs, seed, machine, folder):
    """Gives the number of faults."""
    checked = faults = number = 0
    used = Counter()
    while checked < pairs:
        for pair in schedules(random.Random(f"{seed} {(number := number + 1)}"), machine):
            try:
                checked += check(pair, machine, folder, used)
            except Exception as error:
                checked, faults = checked + 1, faults + 1
                print(f"--- seed {seed}, number {number}\n{pair}{error!r:.600}", flush=True)
    print(f"{checked} pairs, {faults} faults; with {dict(used)}")
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--machine", choices=["opencl", "sm_90"], default="opencl")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(run(options.pairs, options.seed, GPUS[options.machine], Path(folder)) > 0)
