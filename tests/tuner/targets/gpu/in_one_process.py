"""Random programs and GPU schedules, all run in this process, so that Oclgrind or the fibers can watch them.

oclgrind --data-races --build-options -cl-opt-disable --log log python -m tests.tuner.targets.gpu.in_one_process
python -m tests.tuner.targets.gpu.in_one_process --pairs 500 --machine sm_90
"""

import argparse
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import compiler
import tilewright
from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.machine import GPUS
from compiler.schedule import apply_schedule
from compiler.schedule.script import Script
from tests.scheduling import assert_matches_reference
from tests.strategies.harness import Pair, random_pairs
from tests.tuner.targets.gpu.emulation import emulated_bundle
from tuner.building.packaging import make_bundle
from tuner.records import KernelTask
from tuner.targets.gpu.rules import GpuSpace


def schedules(rng, machine):
    """A random definition, under a random design and then under random steps with many of its loops bound."""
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


def check(pair, machine, folder):
    """False if the pair is past the device's limits."""
    program, task = parse(pair.source, pair.params), KernelTask(pair.source, pair.params)
    try:
        code = compiler.generate(program, pair.schedule, machine, 1)
    except ScheduleError as error:
        assert "the device's limit" in str(error)
        return False
    if machine.target == "cuda":
        bundle = emulated_bundle(code, pair.schedule, task, folder)
    else:
        bundle = make_bundle(code, pair.schedule, task, code.source.encode())
    assert_matches_reference(program, pair.schedule, tilewright.load(bundle))
    return True


def run(pairs, seed, machine, folder):
    """Gives the number of faults."""
    checked = faults = number = 0
    while checked < pairs:
        for pair in schedules(random.Random(f"{seed} {(number := number + 1)}"), machine):
            try:
                checked += check(pair, machine, folder)
            except Exception as error:
                checked, faults = checked + 1, faults + 1
                print(f"--- seed {seed}, number {number}\n{pair}{error!r:.600}", flush=True)
    print(f"{checked} pairs, {faults} faults")
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--machine", choices=["opencl", "sm_90"], default="opencl")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(run(options.pairs, options.seed, GPUS[options.machine], Path(folder)) > 0)
