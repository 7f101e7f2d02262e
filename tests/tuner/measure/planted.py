"""Candidates from the real compiler, with faults planted in their source."""

import os
import re
import time
from dataclasses import replace

import psutil

from compiler import generate
from tuner.records import Candidate, KernelTask
from tuner.targets.cpu.host import host_machine

DOUBLE = KernelTask("def double(X: f32[1003]):\n    Y[i:1003] = 2 * X[i]\n    return Y")
HANG = "for (volatile int spin = 1; spin;) {}"


def never():
    return False


def candidate(task, schedule=()):
    return Candidate(list(schedule), generate(task.program(), list(schedule), host_machine(), task.threads))


def edited(original, pattern, replacement):
    source, count = re.subn(pattern, replacement, original.code.source)
    assert count, f"{pattern} is not in\n{original.code.source}"
    return replace(original, code=replace(original.code, source=source))


def followed_by(original, statement):
    """The kernel and then `statement`, which sees `args`, `packed` and `workspace`."""
    run = f"{original.code.manifest['symbol']}_run"
    source = f"""#define {run} honest_run
{original.code.source}
#undef {run}
__attribute__((visibility("default")))
void {run}(void *const *args, const void *packed, void *workspace, tw_parallel_for parallel_for) {{
    honest_run(args, packed, workspace, parallel_for);
    {statement}
}}
"""
    return replace(original, code=replace(original.code, source=source))


def hanging(original, marker):
    """It makes the folder `marker` once it is running."""
    return followed_by(original, f'int mkdir(const char *, int); mkdir("{marker}", 0700); {HANG}')


def results(bench, task, candidates, to_beat=None):
    found = sorted(bench.measure(task, candidates, to_beat, never), key=lambda pair: pair[0])
    assert [position for position, _ in found] == list(range(len(candidates)))
    return [measurement for _, measurement in found]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return answer


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def with_temporary_folder(folder):
    return {**os.environ, "TMPDIR": str(folder)}
