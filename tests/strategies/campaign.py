"""A long run of random programs under random schedules: python -m tests.strategies.campaign --pairs 10000 --seed 1"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.strategies.harness import BUILDS, RUNNABLE, BenchHarness, Harness, Pair, kind_of, random_pairs
from tuner.jobs.kernel import few_collections
from tuner.targets.table import TARGETS, open_bench

_DEFINITIONS, _SCHEDULES = 5, 4  # in one batch, and for each definition
_ROTATION = ("gcc -O0", "asan", "gcc -O0", "clang -O2", "gcc -O0", "asan", "gcc -O0", "gcc -O1", "asan", "clang -O1")
_RANGED_SHARES = {"none": 0, "some": 0.4, "all": 1}


def batch(seed, number, build=None, target="cpu", long=False, ranges="some"):
    """Any batch can be made again from these alone."""
    rng = random.Random(f"{seed} {number}")
    machine, build = rng.choice([*RUNNABLE, RUNNABLE[-1]]), build or _ROTATION[number % len(_ROTATION)]
    integers = target == "hexagon-sim" and number % 3 > 0
    pairs = []
    for position in range(_DEFINITIONS):
        ranged = position < _RANGED_SHARES[ranges] * _DEFINITIONS
        pairs += random_pairs(rng, _SCHEDULES, integers, long, ranged, cases=target == "cpu")
    return [replace(pair, machine=machine, build=build) for pair in pairs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", choices=TARGETS, default="cpu")
    parser.add_argument("--build", choices=BUILDS, help="use only this one")
    parser.add_argument("--long-sums", action="store_true", help="draw only sums of up to 16,000 terms")
    parser.add_argument("--ranges", choices=_RANGED_SHARES, default="some", help="how many pairs have sizes that vary")
    parser.add_argument("--batch", type=int, help="run only this batch of the seed, or this line of --replay, from 0")
    parser.add_argument("--show", action="store_true", help="print every pair, with the sizes that it is run at")
    parser.add_argument("--no-shrinking", action="store_true", help="report each failure as it was drawn")
    parser.add_argument("--most-faults", type=int, default=20, help="stop after so many")
    parser.add_argument("--save", type=Path, help="append each shrunk failure to this file, as a line of JSON")
    parser.add_argument("--replay", type=Path, help="run the pairs in such a file, and no others")
    options = parser.parse_args()
    if options.replay:
        saved = [[Pair(**json.loads(line))] for line in options.replay.read_text().splitlines()]
        count, drawn = len(saved), saved.__getitem__
    else:
        count = -(-options.pairs // _DEFINITIONS // _SCHEDULES)
        rules = {"build": options.build, "target": options.target, "long": options.long_sums, "ranges": options.ranges}
        drawn = partial(batch, options.seed, **rules)

    done, calls, faults, steps, start = 0, 0, Counter(), Counter(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, open_bench(options.target) as bench, few_collections():
        harness = Harness(folder) if options.target == "cpu" else BenchHarness(bench)
        for number in range(count) if options.batch is None else [options.batch]:
            pairs, reported = drawn(number), set()
            if options.show:
                print(*(f"{pair}at {json.dumps(pair.sizes)}\n" for pair in pairs), sep="\n", flush=True)
            for pair, fault in zip(pairs, harness.faults(pairs), strict=True):
                done, calls = done + 1, calls + len(pair.sizes)
                steps.update({step["op"] for step in pair.schedule})
                faults.update([kind_of(fault)] if fault else [])
                if fault and (pair.source, kind_of(fault)) not in reported:
                    reported.add((pair.source, kind_of(fault)))
                    if not options.replay and not options.no_shrinking:
                        pair, fault = harness.shrunk(pair, fault)
                    print(f"--- seed {options.seed}, batch {number}\n{pair}{fault}\n", flush=True)
                    if options.save:
                        with options.save.open("a") as file:
                            print(pair.to_json(), file=file)
            if number % 25 == 24:
                print(f"{done} pairs, {faults.total()} faults", file=sys.stderr, flush=True)
            if faults.total() >= options.most_faults:
                break
    print(f"pairs with each step: {dict(steps.most_common())}")
    seconds = time.monotonic() - start
    print(f"{done} pairs at {calls} sizes in {seconds:.0f} s, {faults.total()} faults {dict(faults) or ''}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
