"""A long run of random programs under random schedules: python -m tests.strategies.campaign --pairs 10000 --seed 1"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tests.strategies.harness import BUILDS, RUNNABLE, BenchHarness, Harness, Pair, kind_of, random_pairs
from tuner.targets.table import TARGETS, open_bench

_DEFINITIONS, _SCHEDULES = 5, 4  # in one batch, and for each definition
_ROTATION = ("gcc -O0", "asan", "gcc -O0", "clang -O2", "gcc -O0", "asan", "gcc -O0", "gcc -O1", "asan", "clang -O1")


def batch(seed, number, build=None, target="cpu", long=False):
    """Any batch can be made again from these alone."""
    rng = random.Random(f"{seed} {number}")
    machine, build = rng.choice([*RUNNABLE, RUNNABLE[-1]]), build or _ROTATION[number % len(_ROTATION)]
    integers = target == "hexagon-sim" and number % 3 > 0
    pairs = [pair for _ in range(_DEFINITIONS) for pair in random_pairs(rng, _SCHEDULES, integers, long)]
    return [replace(pair, machine=machine, build=build) for pair in pairs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", choices=TARGETS, default="cpu")
    parser.add_argument("--build", choices=BUILDS, help="use only this one")
    parser.add_argument("--long-sums", action="store_true", help="draw only sums of up to 16,000 terms")
    parser.add_argument("--most-faults", type=int, default=20, help="stop after so many")
    parser.add_argument("--save", type=Path, help="append each shrunk failure to this file, as a line of JSON")
    parser.add_argument("--replay", type=Path, help="run the pairs in such a file, and no others")
    options = parser.parse_args()
    if options.replay:
        batches = ([Pair(**json.loads(line))] for line in options.replay.read_text().splitlines())
    else:
        batches = (
            batch(options.seed, n, options.build, options.target, options.long_sums)
            for n in range(-(-options.pairs // _DEFINITIONS // _SCHEDULES))
        )

    done, faults, steps, start = 0, Counter(), Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, open_bench(options.target) as bench:
        harness = Harness(folder) if options.target == "cpu" else BenchHarness(bench)
        for number, pairs in enumerate(batches):
            reported = set()
            for pair, fault in zip(pairs, harness.faults(pairs), strict=True):
                done += 1
                steps.update({step["op"] for step in pair.schedule})
                faults.update([kind_of(fault)] if fault else [])
                if fault and (pair.source, kind_of(fault)) not in reported:
                    reported.add((pair.source, kind_of(fault)))
                    pair, fault = (pair, fault) if options.replay else harness.shrunk(pair, fault)
                    print(f"--- seed {options.seed}, batch {number}\n{pair}{fault}\n", flush=True)
                    if options.save:
                        with options.save.open("a") as file:
                            print(pair.to_json(), file=file)
            if number % 25 == 24:
                print(f"{done} pairs, {faults.total()} faults", file=sys.stderr, flush=True)
            if faults.total() >= options.most_faults:
                break
    print(f"pairs with each step: {dict(steps.most_common())}")
    print(f"{done} pairs in {time.monotonic() - start:.0f} s, {faults.total()} faults {dict(faults) or ''}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
